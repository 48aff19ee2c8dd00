//! Where a back end learns how the parallel executor spreads its work.

use anyhow::Result;

type Chain<'a> = &'a mut dyn FnMut() -> Result<()>;

/// Surrounds each chain of computing operators that a parallel net runs, and calls it once.
#[derive(Debug)]
pub struct ChainHook(pub fn(Chain) -> Result<()>);

inventory::collect!(ChainHook);

/// Registers a [`ChainHook`].
#[doc(hidden)]
#[macro_export]
macro_rules! __register_chain_hook {
    ($around:expr) => {
        $crate::__private::inventory::submit!($crate::__private::ChainHook($around));
    };
}

/// Runs `chain` inside every hook from the one numbered `first` on.
pub(super) fn inside_hooks(first: usize, chain: Chain) -> Result<()> {
    match inventory::iter::<ChainHook>().nth(first) {
        Some(ChainHook(around)) => around(&mut || inside_hooks(first + 1, chain)),
        None => chain(),
    }
}
