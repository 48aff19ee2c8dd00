//! Values that only the process which made them may touch.

use std::mem;

use crate::{Forked, Origin};

/// A value that a forked child can neither use nor drop.
///
/// Dropping it there could commit the parent's transaction, delete the parent's file, or join a
/// thread that the child does not have. So the child leaks its copy.
#[derive(Debug)]
pub struct ProcessBound<T> {
    /// `None` only while `self` is being destroyed.
    value: Option<T>,
    origin: Origin,
    what: &'static str,
}

impl<T> ProcessBound<T> {
    /// Binds `value` to this process. `what` names it in errors, as in "this transaction".
    pub fn new(what: &'static str, value: T) -> Self {
        Self { value: Some(value), origin: Origin::current(), what }
    }

    /// Whether another process made it.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        !self.origin.is_current()
    }

    /// The value, unless it is inherited.
    #[inline]
    pub fn get(&self) -> Result<&T, Forked> {
        self.origin.check(self.what)?;
        self.value.as_ref().ok_or(Forked::Inherited(self.what))
    }

    /// The value, unless it is inherited.
    #[inline]
    pub fn get_mut(&mut self) -> Result<&mut T, Forked> {
        self.origin.check(self.what)?;
        self.value.as_mut().ok_or(Forked::Inherited(self.what))
    }

    /// The value, unless it is inherited.
    pub fn into_inner(mut self) -> Result<T, Forked> {
        self.origin.check(self.what)?;
        self.value.take().ok_or(Forked::Inherited(self.what))
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            mem::forget(self.value.take());
        }
    }
}
