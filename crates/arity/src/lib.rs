//! The inputs and outputs of an operator or a function: how many there are, and what they are to a
//! gradient.
//!
//! The two registries share these types. `doppio_tensor::Arity` and `doppio_net::gradient::Role`
//! are other names for them.
#![forbid(unsafe_code)]

mod role;

use std::fmt;
use std::ops::{RangeFrom, RangeInclusive};

use anyhow::{Result, ensure};

pub use role::Role;

/// A range of counts, made from `2`, `2..=3` or `1..`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arity {
    min: usize,
    max: usize,
}

impl Arity {
    /// The counts that it allows.
    pub fn range(self) -> RangeInclusive<usize> {
        self.min..=self.max
    }

    /// Fails unless `found` is allowed. `what` is the plural of the thing counted.
    #[inline]
    pub fn check(self, found: usize, what: &str) -> Result<()> {
        ensure!(
            self.min <= found && found <= self.max,
            "wrong number of {what}: expected {self}, found {found}"
        );
        Ok(())
    }
}

impl From<usize> for Arity {
    fn from(count: usize) -> Self {
        (count..=count).into()
    }
}

impl From<RangeInclusive<usize>> for Arity {
    fn from(range: RangeInclusive<usize>) -> Self {
        Self { min: *range.start(), max: *range.end() }
    }
}

impl From<RangeFrom<usize>> for Arity {
    fn from(range: RangeFrom<usize>) -> Self {
        (range.start..=usize::MAX).into()
    }
}

impl fmt::Display for Arity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { min, max } if min == max => write!(f, "{min}"),
            Self { min, max: usize::MAX } => write!(f, "{min} or more"),
            Self { min, max } => write!(f, "{min} to {max}"),
        }
    }
}
