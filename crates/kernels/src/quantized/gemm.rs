//! The product of two matrices of 16-bit integers.
//!
//! Both hold neighbours along the depth as pairs in one `i32`. The left one is row-major. The right
//! one is a run of panels, each two vectors wide, that list their pairs depth by depth.

use crate::simd::{Ints, Simd, dispatch, outlined};

/// The rows of a whole tile. With two vectors each they fill 16 registers.
pub(super) const ROWS: usize = 6;

/// So many products of two bytes, less their zero points, always fit an `i32`.
pub(super) const EXACT_DEPTH: usize = 1 << 15;

/// The size of a right-hand matrix.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub(super) depth: usize,
    pub(super) columns: usize,
}

impl Panels {
    #[inline(always)]
    pub(super) fn pairs(self) -> usize {
        self.depth.div_ceil(2)
    }

    pub(super) fn len(self) -> usize {
        self.pairs() * self.columns.next_multiple_of(panel_width())
    }

    /// Fills `packed` with `element(depth, column)`.
    pub(super) fn pack(self, packed: &mut [i32], element: impl Fn(usize, usize) -> i16) {
        let width = panel_width();
        packed.fill(0);
        let packed: &mut [[i16; 2]] = bytemuck::cast_slice_mut(packed);
        for column in 0..self.columns {
            let first = column / width * self.pairs() * width + column % width;
            for depth in 0..self.depth {
                packed[first + depth / 2 * width][depth % 2] = element(depth, column);
            }
        }
    }

    /// Calls `take` with each row, each panel's first column, and the two vectors of sums there,
    /// less their last `headroom` bits.
    #[inline(always)]
    pub(super) fn multiply<S: Simd>(
        self,
        s: S,
        rows: usize,
        a: &[i32],
        b: &[i32],
        headroom: i32,
        mut take: impl FnMut(usize, usize, [S::I32; 2]),
    ) {
        let (pairs, whole) = (self.pairs(), rows - rows % ROWS);
        for column in (0..self.columns).step_by(2 * S::LANES) {
            let panel = &b[column * pairs..];
            for first in (0..whole).step_by(ROWS) {
                let tile = tile::<S, ROWS>(s, &a[first * pairs..], pairs, panel, headroom);
                for (index, &sums) in tile.iter().enumerate() {
                    take(first + index, column, sums);
                }
            }
            for row in whole..rows {
                take(row, column, tile::<S, 1>(s, &a[row * pairs..], pairs, panel, headroom)[0]);
            }
        }
    }
}

fn panel_width() -> usize {
    fn of<S: Simd>(_: S) -> usize {
        2 * S::LANES
    }
    dispatch!(|s| of(s))
}

/// Subtracts the zero point from each byte.
#[inline(always)]
pub(super) fn center(bytes: &[u8], zero_point: u8, to: &mut [i16]) {
    for (to, &byte) in to.iter_mut().zip(bytes) {
        *to = i16::from(byte) - i16::from(zero_point);
    }
}

#[inline(always)]
fn tile<S: Simd, const R: usize>(
    s: S,
    a: &[i32],
    pairs: usize,
    b: &[i32],
    headroom: i32,
) -> [[S::I32; 2]; R] {
    const STEP: usize = EXACT_DEPTH / 2;
    if headroom == 0 {
        return exact_tile::<S, R>(s, a, pairs, b, pairs);
    }
    let mut sums = [[s.splat_i32(0); 2]; R];
    for start in (0..pairs).step_by(STEP) {
        let (a, b) = (&a[start..], &b[start * 2 * S::LANES..]);
        let more = exact_tile::<S, R>(s, a, pairs, b, (pairs - start).min(STEP));
        for (sum, &more) in sums.as_flattened_mut().iter_mut().zip(more.as_flattened()) {
            *sum = *sum + more.shift_right(headroom);
        }
    }
    sums
}

#[inline(always)]
fn exact_tile<S: Simd, const R: usize>(
    s: S,
    a: &[i32],
    stride: usize,
    b: &[i32],
    pairs: usize,
) -> [[S::I32; 2]; R] {
    let (a, b) = (&a[..(R - 1) * stride + pairs], &b[..pairs * 2 * S::LANES]);
    outlined!(s, {
        let mut sums = [[s.splat_i32(0); 2]; R];
        for (pair, b) in b.chunks_exact(2 * S::LANES).enumerate() {
            let b = [s.load_i32(b), s.load_i32(&b[S::LANES..])];
            for (row, sums) in sums.iter_mut().enumerate() {
                // SAFETY: `row < R` and `pair < pairs`, and `a` was sliced to hold all of those.
                let a = s.splat_i32(unsafe { *a.get_unchecked(row * stride + pair) });
                *sums = [sums[0] + a.dot_pairs(b[0]), sums[1] + a.dot_pairs(b[1])];
            }
        }
        sums
    })
}
