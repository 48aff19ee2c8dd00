//! The microkernel for `f32`, whose tiles go through the epilogue.

use std::marker::PhantomData;
use std::ops::Range;

use doppio_simd::{Floats, InstructionSet, Isa, Simd, with_simd};

use crate::driver;
use crate::epilogue::{Steps, Target};
use crate::microkernel::{Microkernel, Output, Tile, TileShape};
use crate::operands::Lhs;

/// MR and NR for each instruction set. Each tile leaves registers for one row of the panel and an element of `A`.
#[inline]
const fn tile_for(set: InstructionSet) -> TileShape {
    match set {
        InstructionSet::Avx512 | InstructionSet::StandIn => TileShape::new(6, 64, set.lanes()),
        InstructionSet::Avx2 => TileShape::new(6, 16, set.lanes()),
        InstructionSet::Neon | InstructionSet::Portable => TileShape::new(6, 16, set.lanes()),
    }
}

/// The tile of products of `f32` on this processor, which packed matrices follow.
#[inline]
pub fn tile_shape() -> TileShape {
    tile_for(Isa::current().set())
}

/// Multiplies `rows` of `lhs` by `columns` of a matrix that [`pack`](crate::pack()) has prepared, on
/// this thread.
///
/// # Safety
/// K is not zero. `columns` starts at a panel, and ends at one or with the matrix. The rows of `lhs`
/// are readable. `target` is at row and column zero, and this part of it is the call's alone.
pub unsafe fn multiply_packed(
    lhs: Lhs,
    packed: &[f32],
    rows: Range<usize>,
    columns: Range<usize>,
    target: &Target,
) {
    // SAFETY: the contract is the same.
    with_simd!(Isa::current(), |s| unsafe {
        driver::multiply(FloatKernel::<_, f32>::new(s), lhs, packed, rows, columns, target);
    });
}

/// A type in which the right operand is stored.
pub(crate) trait Stored: Copy {
    /// Whether it meets blocks so shallow that they repay loops of their own.
    const HAS_SHALLOW_BLOCKS: bool;

    /// # Safety
    /// A vector's worth of elements is readable.
    unsafe fn read<S: Simd>(s: S, from: *const Self) -> S::F32;
}

impl Stored for f32 {
    const HAS_SHALLOW_BLOCKS: bool = true;

    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, from: *const f32) -> S::F32 {
        // SAFETY: the contract is the same.
        unsafe { s.read(from) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct FloatKernel<S, B = f32>(S, PhantomData<B>);

impl<S, B> FloatKernel<S, B> {
    #[inline(always)]
    pub(crate) fn new(s: S) -> Self {
        Self(s, PhantomData)
    }
}

impl<S: Simd, B: Stored> Microkernel for FloatKernel<S, B> {
    type Lhs = f32;
    type Rhs = B;
    type Sums = S::F32;

    const TILE: TileShape = tile_for(S::SET);

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn zero(self) -> S::F32 {
        self.0.zero()
    }

    #[inline(always)]
    unsafe fn multiply_add(self, a: *const f32, b: *const B, sums: S::F32) -> S::F32 {
        // SAFETY: the caller vouches for both.
        unsafe { self.0.splat(*a).mul_add(B::read(self.0, b), sums) }
    }
}

/// In a simple block the sums start from the bias, which saves adding it.
const SIMPLE_START: Steps = Steps::COLUMN_BIAS;
/// The other steps that a layer of a net needs.
const SIMPLE_FINISH: Steps = Steps::RESIDUAL.union(Steps::ACCUMULATE).union(Steps::CLAMP);

impl<S: Simd, B: Stored> Output<FloatKernel<S, B>> for Target {
    const ACCUMULATES: bool = true;
    const MAY_BE_SIMPLE: bool = B::HAS_SHALLOW_BLOCKS;

    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> Self {
        Target::at(self, row, column)
    }

    #[inline(always)]
    fn for_k_block(self, is_first: bool, is_last: bool) -> Self {
        Target::for_k_block(self, is_first, is_last)
    }

    #[inline(always)]
    fn prefetch_tile(&self, column: usize, shape: [usize; 2]) {
        self.prefetch(0, column, shape);
    }

    #[inline(always)]
    fn is_simple(&self) -> bool {
        SIMPLE_START.union(SIMPLE_FINISH).contains(self.steps())
    }

    #[inline(always)]
    unsafe fn initial_tile<const R: usize, const V: usize, const SIMPLE: bool>(
        &self,
        FloatKernel(s, _): FloatKernel<S, B>,
        column: usize,
    ) -> Tile<FloatKernel<S, B>, R, V> {
        let steps = if SIMPLE { self.steps() & SIMPLE_START } else { Steps::empty() };
        // SAFETY: the caller vouches for the tile.
        let [row] = unsafe { self.apply(s, steps, [0, column], [[s.zero(); V]], S::LANES) };
        [row; R]
    }

    #[inline(always)]
    unsafe fn finish_tile<const R: usize, const V: usize, const SIMPLE: bool>(
        &self,
        FloatKernel(s, _): FloatKernel<S, B>,
        column: usize,
        tile: Tile<FloatKernel<S, B>, R, V>,
    ) {
        let steps = if SIMPLE { self.steps() & SIMPLE_FINISH } else { self.steps() };
        // SAFETY: the caller vouches for the tile.
        unsafe { self.finish(s, steps, [0, column], tile, S::LANES) };
    }

    #[inline(always)]
    unsafe fn finish_vector(
        &self,
        FloatKernel(s, _): FloatKernel<S, B>,
        row: usize,
        column: usize,
        sums: S::F32,
        count: usize,
    ) {
        // SAFETY: the caller vouches for the elements.
        unsafe { self.store(s, row, column, sums, count) };
    }
}
