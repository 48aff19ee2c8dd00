//! Limits that keep a bad definition from exhausting the machine.

use std::num::NonZero;
use std::sync::{LazyLock, OnceLock};

use anyhow::{Result, bail, ensure};

pub(crate) static NESTING: Limit = Limit::new("DOPPIO_MAX_NESTING", 64, "levels of nesting");
pub(crate) static THREADS: Limit = Limit::new("DOPPIO_MAX_THREADS", 4096, "threads");

/// An upper bound that an environment variable can change. The variable is read once.
#[doc(hidden)]
#[derive(Debug)]
pub struct Limit {
    variable: &'static str,
    default: usize,
    unit: &'static str,
    value: OnceLock<Result<usize, String>>,
}

impl Limit {
    pub const fn new(variable: &'static str, default: usize, unit: &'static str) -> Self {
        Self { variable, default, unit, value: OnceLock::new() }
    }

    #[inline]
    pub fn check(&self, count: usize) -> Result<()> {
        let Self { variable, default, unit, .. } = *self;
        let read =
            || std::env::var(variable).map_or(Ok(default), |text| text.parse().or(Err(text)));
        match self.value.get_or_init(read) {
            Ok(limit) => ensure!(
                count <= *limit,
                "{count} {unit} exceed the limit of {limit}; set {variable} to raise it"
            ),
            Err(text) => bail!("{variable}: expected a whole number, found `{text}`"),
        }
        Ok(())
    }
}

/// The cores that this process may use.
pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    *CORES
}
