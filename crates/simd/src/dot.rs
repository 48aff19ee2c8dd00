//! Dot products of the narrow integers within each 32-bit lane.

use crate::vector::{Ints, Simd, sealed};

/// A way to add [`Ints::dot_pairs`] to a sum, and a proof that the processor has it.
pub trait PairDot<S: Simd>: sealed::Sealed + Copy {
    /// Calls `kernel` in a function of its own that may use these instructions and those of `S`.
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// `sum + a.dot_pairs(b)`.
    fn add_dot_pairs(self, sum: S::I32, a: S::I32, b: S::I32) -> S::I32;
}

/// The [`PairDot`] that needs no extension.
#[derive(Clone, Copy, Debug)]
pub struct MultiplyThenAdd<S>(pub S);

impl<S: Simd> sealed::Sealed for MultiplyThenAdd<S> {}

impl<S: Simd> PairDot<S> for MultiplyThenAdd<S> {
    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.vectorize(kernel)
    }

    #[inline(always)]
    fn add_dot_pairs(self, sum: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        sum + a.dot_pairs(b)
    }
}

/// A way to add four products of bytes to each sum, and a proof that the processor has it.
pub trait QuadDot<S: Simd>: sealed::Sealed + Copy {
    /// What is taken from each unsigned byte first. That is 128 where only signed ones multiply.
    const ORIGIN: i32;

    /// Calls `kernel` in a function of its own that may use these instructions and those of `S`.
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// Adds the products of each lane's bytes: those of `unsigned` less [`Self::ORIGIN`], and those
    /// of `signed`. Nothing saturates.
    fn add_dot_quads(self, sum: S::I32, unsigned: S::I32, signed: S::I32) -> S::I32;
}
