//! The microkernel for integers.
//!
//! Neighbours along K are packed into words of 32 bits: a pair of `i16`, or a quad of bytes. One step
//! adds all the products of two words to a 32-bit sum, which wraps.

use std::ops::Range;

use doppio_simd::{InstructionSet, MultiplyThenAdd, PairDot, QuadDot, Simd};

use crate::driver;
use crate::microkernel::{Microkernel, Output, TileShape};
use crate::operands::Lhs;

/// Requantising turns two registers of sums into one of bytes, so two count as one vector here.
#[inline]
pub(crate) const fn tile_for(set: InstructionSet) -> TileShape {
    let lanes = 2 * set.lanes();
    let rows = if matches!(set, InstructionSet::Avx512 | InstructionSet::StandIn) { 8 } else { 6 };
    TileShape::new(rows, lanes, lanes)
}

/// [`driver::multiply`] for pairs, with VNNI where the processor has it.
///
/// # Safety
/// As for [`driver::multiply`].
#[inline(always)]
pub(crate) unsafe fn multiply_pairs<S: Simd, O>(
    s: S,
    lhs: Lhs<i32>,
    packed: &[i32],
    rows: Range<usize>,
    columns: Range<usize>,
    output: &O,
) where
    O: Output<WordKernel<S, Pairs<S::Vnni>>> + Output<WordKernel<S, Pairs<MultiplyThenAdd<S>>>>,
{
    // SAFETY: the contract is the same.
    unsafe {
        if let Some(vnni) = s.vnni() {
            let kernel = WordKernel { s, dot: Pairs(vnni) };
            driver::multiply(kernel, lhs, packed, rows, columns, output);
        } else {
            let kernel = WordKernel { s, dot: Pairs(MultiplyThenAdd(s)) };
            driver::multiply(kernel, lhs, packed, rows, columns, output);
        }
    }
}

/// A way to multiply words.
pub(crate) trait WordDot<S: Simd>: Copy {
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;

    fn add_dot(self, sum: S::I32, a: S::I32, b: S::I32) -> S::I32;
}

#[derive(Clone, Copy)]
pub(crate) struct Pairs<D>(pub(crate) D);

impl<S: Simd, D: PairDot<S>> WordDot<S> for Pairs<D> {
    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn add_dot(self, sum: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        self.0.add_dot_pairs(sum, a, b)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Quads<D>(pub(crate) D);

impl<S: Simd, D: QuadDot<S>> WordDot<S> for Quads<D> {
    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn add_dot(self, sum: S::I32, a: S::I32, b: S::I32) -> S::I32 {
        self.0.add_dot_quads(sum, a, b)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct WordKernel<S, D> {
    pub(crate) s: S,
    pub(crate) dot: D,
}

impl<S: Simd, D: WordDot<S>> Microkernel for WordKernel<S, D> {
    type Lhs = i32;
    type Rhs = i32;
    type Sums = [S::I32; 2];

    const TILE: TileShape = tile_for(S::SET);

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        self.dot.vectorize(work)
    }

    #[inline(always)]
    fn zero(self) -> Self::Sums {
        [self.s.splat_i32(0); 2]
    }

    #[inline(always)]
    unsafe fn multiply_add(self, a: *const i32, b: *const i32, sums: Self::Sums) -> Self::Sums {
        let Self { s, dot } = self;
        // SAFETY: the caller vouches for one word of `A`, which may be bytes at any address.
        let a = s.splat_i32(unsafe { a.read_unaligned() });
        // SAFETY: and for two registers of `B`.
        let b = unsafe { std::slice::from_raw_parts(b, 2 * S::LANES) };
        [
            dot.add_dot(sums[0], a, s.load_i32(b)),
            dot.add_dot(sums[1], a, s.load_i32(&b[S::LANES..])),
        ]
    }
}
