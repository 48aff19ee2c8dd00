//! The two poolings that are fastest on whole planes: global ones, and the maximum of each four.

use std::ops::Range;

use doppio_simd::{Floats, Simd};

use crate::pool::Reduction;

/// Reduces each plane of `x` to one element of `y`.
#[inline(always)]
pub(super) fn reduce<S: Simd>(s: S, reduction: Reduction, x: &[f32], y: &mut [f32]) {
    for (plane, y) in x.chunks_exact(x.len() / y.len()).zip(y) {
        let is_max = reduction == Reduction::Max;
        let neutral = if is_max { f32::NEG_INFINITY } else { 0.0 };
        let mut total = s.splat(neutral);
        for values in plane.chunks(S::LANES) {
            let values = s.load_or(values, neutral);
            total = if is_max { values.maximum(total) } else { values + total };
        }
        *y = if is_max {
            total.to_array()[..S::LANES].iter().copied().fold(neutral, maximum)
        } else {
            total.sum() / plane.len() as f32
        };
    }
}

/// [`Floats::maximum`] of two numbers.
#[inline(always)]
fn maximum(a: f32, b: f32) -> f32 {
    let larger = if a > b { a } else { b };
    // All ones are NaN, and setting bits is cheaper than a choice.
    f32::from_bits(larger.to_bits() | u32::from(a.is_nan()).wrapping_neg())
}

/// The gradient of [`reduce`].
#[inline(always)]
pub(super) fn reduce_gradient(reduction: Reduction, [x, y, dy]: [&[f32]; 3], dx: &mut [f32]) {
    let len = x.len() / y.len();
    for (plane, (x, dx)) in x.chunks_exact(len).zip(dx.chunks_exact_mut(len)).enumerate() {
        let y = y[plane];
        let dy = dy[plane];
        if reduction == Reduction::Max {
            for (dx, &x) in dx.iter_mut().zip(x) {
                *dx = if x == y { dy } else { 0.0 };
            }
        } else {
            dx.fill(dy / len as f32);
        }
    }
}

/// Outputs that go through both passes together, and so stay in the first-level cache.
const BLOCK: usize = 1 << 10;

/// Planes whose pixels are pooled in squares of four.
///
/// Lines are often shorter than two vectors. So one pass goes line by line and moves no lane, and
/// the other, which pairs neighbours, runs over many lines at once.
#[derive(Clone, Copy)]
pub(super) struct Max2x2 {
    pub(super) height: usize,
    pub(super) width: usize,
}

/// The start of a line in a run of planes.
#[derive(Clone, Copy, Default)]
struct Position {
    offset: usize,
    /// In its plane.
    line: usize,
}

impl Max2x2 {
    /// The room that [`Self::forward`] and [`Self::backward`] need.
    pub(super) fn scratch_len(self) -> usize {
        4 * self.block_len()
    }

    fn block_len(self) -> usize {
        BLOCK.next_multiple_of(self.width / 2)
    }

    /// Moves from the first of two lines to the next such, past the odd line at the end of a plane.
    #[inline(always)]
    fn advance(self, Position { offset, line }: Position) -> Position {
        if line + 3 < self.height {
            Position { offset: offset + 2 * self.width, line: line + 2 }
        } else {
            Position { offset: offset + (self.height - line) * self.width, line: 0 }
        }
    }

    #[inline(always)]
    pub(super) fn forward<S: Simd>(self, s: S, x: &[f32], y: &mut [f32], scratch: &mut [f32]) {
        let len = self.width / 2 * 2;
        let mut at = Position::default();
        for y in y.chunks_mut(self.block_len()) {
            let columns = &mut scratch[..2 * y.len()];
            for line in columns.chunks_exact_mut(len) {
                let top = &x[at.offset..][..len];
                let bottom = &x[at.offset + self.width..][..len];
                for_each_vector::<S>(
                    len,
                    #[inline(always)]
                    |part| {
                        let upper = s.load_partial(&top[part.clone()]);
                        let largest = s.load_partial(&bottom[part.clone()]).maximum(upper);
                        largest.store_partial(&mut line[part]);
                    },
                );
                at = self.advance(at);
            }
            for (y, &[left, right]) in y.iter_mut().zip(columns.as_chunks().0) {
                *y = maximum(left, right);
            }
        }
    }

    #[inline(always)]
    pub(super) fn backward<S: Simd>(
        self,
        s: S,
        [x, y, dy]: [&[f32]; 3],
        dx: &mut [f32],
        scratch: &mut [f32],
    ) {
        if self.height % 2 == 1 || self.width % 2 == 1 {
            dx.fill(0.0);
        }
        let len = self.width / 2 * 2;
        let mut at = Position::default();
        for (y, dy) in y.chunks(self.block_len()).zip(dy.chunks(self.block_len())) {
            let (maxima, gradients) = scratch[..4 * y.len()].split_at_mut(2 * y.len());
            repeat_twice(y, maxima);
            repeat_twice(dy, gradients);
            for (maxima, gradients) in maxima.chunks_exact(len).zip(gradients.chunks_exact(len)) {
                for start in [at.offset, at.offset + self.width] {
                    let x = &x[start..][..len];
                    let dx = &mut dx[start..][..len];
                    for_each_vector::<S>(
                        len,
                        #[inline(always)]
                        |part| {
                            let largest = s.load_partial(&maxima[part.clone()]);
                            let ties = s.load_partial(&x[part.clone()]).eq(largest);
                            let gradient = s.load_partial(&gradients[part.clone()]);
                            s.select(ties, gradient, s.zero()).store_partial(&mut dx[part]);
                        },
                    );
                }
                at = self.advance(at);
            }
        }
    }
}

#[inline(always)]
fn repeat_twice(from: &[f32], to: &mut [f32]) {
    for (pair, &value) in to.as_chunks_mut().0.iter_mut().zip(from) {
        *pair = [value; 2];
    }
}

/// Covers `0..len` with whole vectors, the last of which may overlap, or else with a partial one.
#[inline(always)]
fn for_each_vector<S: Simd>(len: usize, mut visit: impl FnMut(Range<usize>)) {
    let Some(last) = len.checked_sub(S::LANES) else { return visit(0..len) };
    let mut start = 0;
    while start < last {
        visit(start..start + S::LANES);
        start += S::LANES;
    }
    visit(last..last + S::LANES);
}
