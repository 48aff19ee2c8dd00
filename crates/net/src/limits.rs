//! Limits that keep a bad definition from exhausting the machine.

use std::num::NonZero;

use doppio_process::sync::LazyLock;
use doppio_tensor::Limit;

/// How deep running nets, or the steps of a plan, may nest: 64, or `DOPPIO_MAX_NESTING`.
///
/// The ceiling is 128, as each level takes stack.
pub static MAX_NESTING: Limit =
    Limit::new("DOPPIO_MAX_NESTING", 64, "levels of nesting").with_ceiling(128);

/// The most threads at once in a plan or a parallel net: 4,096, or `DOPPIO_MAX_THREADS`.
pub static MAX_THREADS: Limit = Limit::new("DOPPIO_MAX_THREADS", 4096, "threads");

/// The cores that this process may use.
pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    *CORES
}
