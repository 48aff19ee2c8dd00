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
        // One look-up serves both ends, as each is a call when doppio is a shared library.
        ENTERED.with(|entered| {
            entered.borrow_mut().push(net)?;
            let _leave = Leave { entered, levels: 1 };
            work()
        })
    }

    #[inline]
    fn push(&mut self, net: Option<usize>) -> Result<()> {
        ensure!(net.is_none() || !self.0.contains(&net), "a net cannot run inside itself");
        limits::MAX_NESTING.check(self.0.len() + 1)?;
        self.0.push(net);
        Ok(())
    }

    pub(crate) fn current() -> Self {
        ENTERED.with_borrow(Self::clone)
    }

    /// Does `work` for the thread that this was taken from.
    pub(crate) fn resume<T>(&self, work: impl FnOnce() -> T) -> T {
        ENTERED.with(|entered| {
            entered.borrow_mut().0.extend_from_slice(&self.0);
            let _leave = Leave { entered, levels: self.0.len() };
            work()
        })
    }
}

struct Leave<'a> {
    entered: &'a RefCell<Nesting>,
    levels: usize,
}

impl Drop for Leave<'_> {
    #[inline]
    fn drop(&mut self) {
        let Nesting(entered) = &mut *self.entered.borrow_mut();
        entered.truncate(entered.len() - self.levels);
    }
}
