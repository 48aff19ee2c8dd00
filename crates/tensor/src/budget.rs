//! Counting the host memory that each thread takes for tensors, and bounding it for one run.

use std::cell::Cell;
use std::fmt;

thread_local! {
    static ALLOCATED: Cell<i64> = const { Cell::new(0) };
    static BUDGET: Cell<Option<Budget>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct Budget {
    /// The most that `ALLOCATED` may become.
    ceiling: i64,
    limit: usize,
}

/// The cause of an error that reports a run which needs more memory than its limit allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OverMemoryLimit {
    limit: usize,
}

impl fmt::Display for OverMemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the run needs more memory than its limit of {} bytes", self.limit)
    }
}

impl std::error::Error for OverMemoryLimit {}

/// The bytes that this thread has allocated for tensors, less those that it has freed.
#[inline]
pub fn allocated_bytes() -> i64 {
    ALLOCATED.get()
}

/// Calls `work`, which may raise this thread's [`allocated_bytes`] by `limit` bytes at most.
pub fn with_budget<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    let own = Budget { ceiling: allocated_bytes().saturating_add_unsigned(limit as u64), limit };
    let tightest = BUDGET.get().filter(|outer| outer.ceiling < own.ceiling).unwrap_or(own);
    let _restore = Restore(BUDGET.replace(Some(tightest)));
    work()
}

/// Calls `work` with no budget, and then raises the budget by what it has kept.
pub(crate) fn exempt(work: impl FnOnce()) {
    let before = allocated_bytes();
    let mut restore = Restore(BUDGET.take());
    work();
    if let Some(Budget { ceiling, .. }) = &mut restore.0 {
        *ceiling = ceiling.saturating_add(allocated_bytes() - before);
    }
}

struct Restore(Option<Budget>);

impl Drop for Restore {
    fn drop(&mut self) {
        BUDGET.set(self.0);
    }
}

/// Fails unless this thread may take `bytes` more.
#[inline]
pub fn check_budget(bytes: usize) -> Result<(), OverMemoryLimit> {
    match BUDGET.get() {
        Some(Budget { ceiling, limit })
            if allocated_bytes().saturating_add_unsigned(bytes as u64) > ceiling =>
        {
            Err(OverMemoryLimit { limit })
        }
        _ => Ok(()),
    }
}

#[inline]
pub(crate) fn record(change: i64) {
    ALLOCATED.set(allocated_bytes().wrapping_add(change));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Tensor};

    #[test]
    fn a_weights_packed_copy_is_not_charged_to_the_run_that_makes_it() {
        let weight = Tensor::scalar(1.0f32);
        with_budget(1000, || {
            weight
                .derived()
                .get(0, |packed: &mut Tensor| packed.resize(DType::U8, &[4000]).unwrap());
            assert!(check_budget(1000).is_ok() && check_budget(1001).is_err());
        });
    }

    #[test]
    fn a_budget_bounds_what_is_held_at_once() {
        let make = || Tensor::zeros(DType::U8, &[4000]);
        let start = allocated_bytes();
        with_budget(10_000, || {
            let held = [make().unwrap(), make().unwrap()];
            assert!(with_budget(usize::MAX, make).unwrap_err().is::<OverMemoryLimit>());
            drop(held);
            assert!((0..10).all(|_| make().is_ok()));
        });
        assert_eq!(allocated_bytes(), start);
        assert!(Tensor::zeros(DType::U8, &[20_000]).is_ok());
    }
}
