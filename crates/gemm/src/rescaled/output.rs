//! From sums of products to floats, or to the codes of the next layer.

use std::marker::PhantomData;

use doppio_simd::{Floats, Ints, MAX_LANES, Simd, outlined, prefetch};

use crate::microkernel::{Output, Tile};
use crate::words::{WordDot, WordKernel};

/// A sum stands for `(sum + offset) * scale + bias`. Each slice has an element for each column, and
/// then [`Self::SPARE`] more.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the formula says what they are")]
pub struct Columns<'a> {
    pub offsets: &'a [i32],
    pub scales: &'a [f32],
    pub biases: &'a [f32],
}

impl Columns<'_> {
    /// So many more elements let the last columns be read as whole vectors.
    pub const SPARE: usize = 2 * MAX_LANES;
}

/// Turns a number of steps into a code: the nearest, or of two the even one.
#[derive(Clone, Copy, Debug)]
pub struct Rounding {
    /// The code of zero steps. A code is its lowest byte, so it may be signed.
    pub zero_point: i32,
    /// The fewest and the most steps, which are whole numbers.
    pub limits: [f32; 2],
}

/// Codes that are added to those of a product, after which the sum is rounded anew.
#[derive(Clone, Copy, Debug)]
pub struct Addend<'a> {
    /// As many as the result has.
    pub codes: &'a [u8],
    /// Whether they are `i8`.
    pub is_signed: bool,
    /// Their zero point.
    pub zero_point: i32,
    /// A step of the product and a step of these codes, in steps of the sum.
    pub factors: [f32; 2],
    /// How the sum is rounded.
    pub rounding: Rounding,
}

/// A dense matrix of results.
#[derive(Debug)]
pub enum Destination<'a> {
    /// The numbers themselves.
    Floats(&'a mut [f32]),
    /// The numbers are steps, and are rounded.
    Codes(&'a mut [u8], Rounding, Option<Addend<'a>>),
}

#[derive(Clone, Copy, Debug)]
enum Results<'a> {
    Floats(*mut f32),
    Codes(*mut u8, Rounding, Option<Addend<'a>>),
}

/// A [`Destination`] that threads share, from some element on.
#[derive(Clone, Copy, Debug)]
pub struct Rescaler<'a> {
    columns: Columns<'a>,
    results: Results<'a>,
    stride: usize,
    first: [usize; 2],
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: every store through it is unsafe, and has to show that the element is its task's.
unsafe impl Sync for Rescaler<'_> {}

impl<'a> Rescaler<'a> {
    /// Checks that every slice suits `m` by `n` results.
    pub fn new(columns: Columns<'a>, destination: Destination<'a>, [m, n]: [usize; 2]) -> Self {
        let lens = [columns.offsets.len(), columns.scales.len(), columns.biases.len()];
        assert_eq!(lens, [n + Columns::SPARE; 3], "wrong length for a column's terms");
        let (len, results) = match destination {
            Destination::Floats(y) => (y.len(), Results::Floats(y.as_mut_ptr())),
            Destination::Codes(y, rounding, addend) => {
                assert!(addend.is_none_or(|addend| addend.codes.len() == y.len()));
                (y.len(), Results::Codes(y.as_mut_ptr(), rounding, addend))
            }
        };
        assert_eq!(len, m.saturating_mul(n), "wrong length for the results");
        Self { columns, results, stride: n, first: [0, 0], borrow: PhantomData }
    }

    /// The part that starts at an element.
    #[inline]
    #[must_use]
    pub fn at(&self, row: usize, column: usize) -> Self {
        Self { first: [self.first[0] + row, self.first[1] + column], ..*self }
    }

    pub(super) fn corner(&self) -> Corner<'_> {
        Corner { rescaler: self, row: 0, column: 0 }
    }

    #[inline(always)]
    fn index(&self, [row, column]: [usize; 2]) -> usize {
        (self.first[0] + row) * self.stride + self.first[1] + column
    }

    /// Stores the first `count` sums of each row, from an element on.
    ///
    /// # Safety
    /// The elements lie in the destination, and no other thread touches them.
    pub unsafe fn store<S: Simd>(&self, s: S, at: [usize; 2], sums: &[[S::I32; 2]], count: usize) {
        // SAFETY: the contract is the same. A whole width, as a constant, makes each copy one move.
        unsafe {
            if count == 2 * S::LANES {
                outlined!(s, self.store_inline(s, at, sums, 2 * S::LANES));
            } else {
                outlined!(s, self.store_inline(s, at, sums, count));
            }
        }
    }

    #[inline(always)]
    unsafe fn store_inline<S: Simd>(
        &self,
        s: S,
        at: [usize; 2],
        sums: &[[S::I32; 2]],
        count: usize,
    ) {
        let column = self.first[1] + at[1];
        let low = Terms::load(s, self.columns, column);
        let high = Terms::load(s, self.columns, column + S::LANES);
        let stride = self.stride;
        let mut index = self.index(at);
        match self.results {
            Results::Floats(y) => {
                for sums in sums {
                    // SAFETY: the caller vouches for the elements.
                    let y = unsafe { std::slice::from_raw_parts_mut(y.add(index), count) };
                    low.apply(sums[0]).store_partial(y);
                    high.apply(sums[1]).store_partial(&mut y[S::LANES.min(count)..]);
                    index += stride;
                }
            }
            Results::Codes(y, rounding, addend) => {
                for sums in sums {
                    let mut steps = [low.apply(sums[0]), high.apply(sums[1])];
                    let mut rounding = rounding;
                    if let Some(addend) = &addend {
                        let mut codes = [0; 2 * MAX_LANES];
                        codes[..count].copy_from_slice(&addend.codes[index..][..count]);
                        steps[0] = addend.add(s, rounding.limit(s, steps[0]), &codes);
                        steps[1] = addend.add(s, rounding.limit(s, steps[1]), &codes[S::LANES..]);
                        rounding = addend.rounding;
                    }
                    let codes = rounding.codes(s, steps);
                    // SAFETY: the caller vouches for the elements, which are at most two vectors.
                    unsafe { y.add(index).copy_from_nonoverlapping(codes.as_ptr(), count) };
                    index += stride;
                }
            }
        }
    }
}

/// One vector of [`Columns`].
struct Terms<S: Simd> {
    offsets: S::I32,
    scales: S::F32,
    biases: S::F32,
}

impl<S: Simd> Terms<S> {
    #[inline(always)]
    fn load(s: S, columns: Columns, first: usize) -> Self {
        Self {
            offsets: s.load_i32(&columns.offsets[first..]),
            scales: s.load(&columns.scales[first..]),
            biases: s.load(&columns.biases[first..]),
        }
    }

    /// It rounds twice, as the separate operators of a model do.
    #[inline(always)]
    fn apply(&self, sums: S::I32) -> S::F32 {
        (sums + self.offsets).to_f32() * self.scales + self.biases
    }
}

impl Rounding {
    /// NaN becomes the fewest steps.
    #[inline(always)]
    fn limit<S: Simd>(self, s: S, steps: S::F32) -> S::F32 {
        steps.max(s.splat(self.limits[0])).min(s.splat(self.limits[1]))
    }

    /// The codes of two vectors of steps. Zeros follow.
    #[inline(always)]
    pub fn codes<S: Simd>(self, s: S, [low, high]: [S::F32; 2]) -> [u8; 2 * MAX_LANES] {
        let zero_point = s.splat_i32(self.zero_point);
        let byte = s.splat_i32(0xFF);
        s.narrow([
            (self.limit(s, low).to_i32() + zero_point) & byte,
            (self.limit(s, high).to_i32() + zero_point) & byte,
        ])
    }
}

impl Addend<'_> {
    #[inline(always)]
    fn add<S: Simd>(&self, s: S, steps: S::F32, codes: &[u8]) -> S::F32 {
        let codes =
            if self.is_signed { s.load_i8(bytemuck::cast_slice(codes)) } else { s.load_u8(codes) };
        let own = (codes - s.splat_i32(self.zero_point)).to_f32() * s.splat(self.factors[1]);
        steps.round().mul_add(s.splat(self.factors[0]), own)
    }
}

/// A place in a [`Rescaler`], small enough for the loops to keep in registers.
#[derive(Clone, Copy)]
pub(super) struct Corner<'a> {
    rescaler: &'a Rescaler<'a>,
    row: usize,
    column: usize,
}

impl<S: Simd, D: WordDot<S>> Output<WordKernel<S, D>> for Corner<'_> {
    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> Self {
        Self { row: self.row + row, column: self.column + column, ..*self }
    }

    #[inline(always)]
    fn prefetch_tile(&self, column: usize, [rows, _]: [usize; 2]) {
        let first = self.rescaler.index([self.row, self.column + column]);
        for index in (0..rows).map(|row| first + row * self.rescaler.stride) {
            match &self.rescaler.results {
                Results::Floats(y) => {
                    prefetch(y.wrapping_add(index));
                    prefetch(y.wrapping_add(index + S::LANES));
                }
                Results::Codes(y, _, addend) => {
                    prefetch(y.wrapping_add(index));
                    if let Some(addend) = addend {
                        prefetch(addend.codes.as_ptr().wrapping_add(index));
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn finish_tile<const R: usize, const V: usize, const SIMPLE: bool>(
        &self,
        kernel: WordKernel<S, D>,
        column: usize,
        tile: Tile<WordKernel<S, D>, R, V>,
    ) {
        let at = [self.row, self.column + column];
        // SAFETY: the caller vouches for the tile, which is one vector wide.
        unsafe { self.rescaler.store(kernel.s, at, { tile }.as_flattened(), 2 * S::LANES) };
    }

    #[inline(always)]
    unsafe fn finish_vector(
        &self,
        kernel: WordKernel<S, D>,
        row: usize,
        column: usize,
        sums: [S::I32; 2],
        count: usize,
    ) {
        let at = [self.row + row, self.column + column];
        // SAFETY: the caller vouches for the elements.
        unsafe { self.rescaler.store(kernel.s, at, &[sums], count) };
    }
}
