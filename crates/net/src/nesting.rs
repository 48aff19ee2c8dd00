//! The nets that a thread is inside, which bound recursion and reveal a net that runs itself.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use smallvec::SmallVec;

use crate::limits;

thread_local! {
    static ENTERED: RefCell<Nesting> = const { RefCell::new(Nesting(SmallVec::new_const())) };
}

/// The addresses of running nets, outermost first. A net that is being created has none.
#[derive(Clone)]
pub(crate) struct Nesting(SmallVec<[Option<usize>; 8]>);

impl Nesting {
    /// Does `work` one level deeper.
    #[inline]
    pub(crate) fn enter<T>(net: Option<usize>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        ENTERED.with_borrow_mut(|Self(entered)| {
            ensure!(net.is_none() || !entered.contains(&net), "a net cannot run inside itself");
            limits::MAX_NESTING.check(entered.len() + 1)?;
            entered.push(net);
            Ok(())
        })?;
        let _leave = Leave(1);
        work()
    }

    pub(crate) fn current() -> Self {
        ENTERED.with_borrow(Self::clone)
    }

    /// Does `work` for the thread that this was taken from.
    pub(crate) fn resume<T>(&self, work: impl FnOnce() -> T) -> T {
        ENTERED.with_borrow_mut(|Self(entered)| entered.extend_from_slice(&self.0));
        let _leave = Leave(self.0.len());
        work()
    }
}

struct Leave(usize);

impl Drop for Leave {
    #[inline]
    fn drop(&mut self) {
        ENTERED.with_borrow_mut(|Nesting(entered)| entered.truncate(entered.len() - self.0));
    }
}
