//! The inner loop of a product that skips zeros, and the masks that tell it where they are.

use std::ops::Range;

use super::Source;
use crate::cache::LINE_FLOATS;
use crate::gemm::finiteness::{Finiteness, are_finite};
use crate::gemm::pack::pack_here;
use crate::gemm::tile::{Left, Widths, panel_vectors};
use crate::gemm::{Matrix, Target};
use crate::scratch::with_scratch;
use crate::simd::{Floats, Simd, dispatch, prefetch};

/// Vectors across a block: enough sums to keep two pipelines full.
const VECTORS: usize = 8;
/// Rows of a block: one for each bit of a mask.
pub(crate) const DEPTH: usize = u64::BITS as usize;

pub(crate) fn block_width() -> usize {
    VECTORS * Widths::current().lanes
}

/// # Safety
/// As for [`multiply_part`](super::multiply_part).
pub(super) unsafe fn multiply(
    left: Left,
    b: Source,
    rows: Range<usize>,
    columns: Range<usize>,
    target: &Target,
) {
    let blocks = left.runs.len() * left.run_len.div_ceil(DEPTH);
    // One start more than there are rows, for the last to prefetch.
    with_scratch(rows.len() + 1, |starts: &mut [usize]| {
        left.write_row_starts(rows.start, starts);
        with_scratch(blocks * rows.len(), |masks: &mut [u64]| {
            // SAFETY: the caller vouches for the rows and the columns.
            unsafe {
                dispatch!(|s| find_nonzero(s, left, &starts[..rows.len()], masks));
                multiply_blocks(left, starts, masks, b, columns, &target.at(rows.start, 0));
            }
        });
    });
}

/// Cuts the depth into blocks: where each starts in a row of `left`, and its rows of the right operand.
fn depth_blocks(left: Left) -> impl Iterator<Item = (usize, Range<usize>)> {
    left.runs.iter().enumerate().flat_map(move |(index, &run)| {
        let top = index * left.run_len;
        (0..left.run_len)
            .step_by(DEPTH)
            .map(move |start| (run + start, top + start..top + left.run_len.min(start + DEPTH)))
    })
}

unsafe fn multiply_blocks(
    left: Left,
    starts: &[usize],
    masks: &[u64],
    b: Source,
    columns: Range<usize>,
    target: &Target,
) {
    let (depth, width, panel) = (left.depth(), block_width(), Widths::current().panel);
    let is_finite =
        matches!(b, Source::Packed(_, Finiteness::Finite) | Source::InPlace(_, Finiteness::Finite));
    with_scratch(DEPTH * width, |copy: &mut [f32]| {
        for column in columns.step_by(width) {
            for ((offset, Range { start: top, end: bottom }), masks) in
                depth_blocks(left).zip(masks.chunks_exact(starts.len() - 1))
            {
                let (right, panel_step, right_step) = match b {
                    Source::Packed(packed, _) => {
                        (&packed[column * depth + top * panel..], depth * panel, panel)
                    }
                    Source::Plain(b) => {
                        pack_here(b.part(top..bottom, column..column + width), copy);
                        (&*copy, (bottom - top) * panel, panel)
                    }
                    Source::InPlace(b, _) => {
                        (&b.data[top * b.row_stride + column..], panel, b.row_stride)
                    }
                };
                let next = if bottom < depth { [bottom, column] } else { [0, column + width] };
                let block = Block {
                    masks,
                    unskippable: if is_finite { 0 } else { u64::MAX >> (DEPTH - (bottom - top)) },
                    left: left.start.wrapping_add(offset),
                    starts,
                    right: right.as_ptr(),
                    panel_step,
                    right_step,
                    upcoming: Upcoming::new(b, next, [depth, panel]),
                    target: target.at(0, column).for_partial_sum(top == 0, bottom == depth),
                };
                // SAFETY: the block is a part of the product.
                unsafe {
                    match b {
                        Source::InPlace(..) => dispatch!(|s| block.multiply::<_, false>(s)),
                        _ => dispatch!(|s| block.multiply::<_, true>(s)),
                    }
                }
            }
        }
    });
}

/// Writes a mask for each row of each block of the depth, block after block.
#[inline(always)]
unsafe fn find_nonzero<S: Simd>(s: S, left: Left, starts: &[usize], masks: &mut [u64]) {
    for (row, &start) in starts.iter().enumerate() {
        for (block, (offset, depth)) in depth_blocks(left).enumerate() {
            // SAFETY: these elements lie in the row.
            masks[block * starts.len() + row] =
                unsafe { nonzero(s, left.start.add(start + offset), depth.len()) };
        }
    }
}

/// The next block of the right operand, as [`DEPTH`] stretches of [`DEPTH`] elements.
struct Upcoming {
    start: *const f32,
    /// Stretches that follow each other directly, as a power of two.
    run_bits: u32,
    run_step: usize,
}

impl Upcoming {
    fn new(b: Source, [row, column]: [usize; 2], [depth, panel]: [usize; 2]) -> Self {
        let (data, offset, run_bits, run_step) = match b {
            Source::Packed(packed, _) => {
                (packed, column * depth + row * panel, panel.ilog2(), depth * panel)
            }
            Source::Plain(Matrix { data, row_stride, column_stride, .. })
            | Source::InPlace(Matrix { data, row_stride, column_stride, .. }, _) => {
                (data, row * row_stride + column * column_stride, 0, row_stride.max(column_stride))
            }
        };
        Self { start: data.as_ptr().wrapping_add(offset), run_bits, run_step }
    }

    #[inline(always)]
    fn stretch(&self, index: usize) -> *const f32 {
        let run = index >> self.run_bits;
        self.start.wrapping_add(run * self.run_step + (index - (run << self.run_bits)) * DEPTH)
    }
}

/// Up to [`DEPTH`] columns of the left operand, times [`VECTORS`] vectors of packed columns.
struct Block<'a> {
    /// Which elements of each row are not zero.
    masks: &'a [u64],
    /// The rows of the right operand that are not known to be finite.
    unskippable: u64,
    left: *const f32,
    /// Where each row starts from `left`, and then the row after the last.
    starts: &'a [usize],
    right: *const f32,
    panel_step: usize,
    /// From one row of a panel to the next.
    right_step: usize,
    upcoming: Upcoming,
    target: Target,
}

impl Block<'_> {
    #[inline(always)]
    unsafe fn multiply<S: Simd, const PACKED: bool>(&self, s: S) {
        let (target, in_panel) = (self.target, panel_vectors::<S>());
        // Each constant takes a multiplication or an addition off the way to every load.
        let (right_step, panel_step) = match PACKED {
            true => (in_panel * S::LANES, self.panel_step),
            false => (self.right_step, in_panel * S::LANES),
        };
        let (rows, factors) =
            (self.masks.len(), |row: usize| self.left.wrapping_add(self.starts[row]));
        let mut unskippable = self.unskippable;
        // SAFETY: the operands and the target cover the block, and a mask has no bit past its depth.
        unsafe {
            for (row, mut mask) in self.masks.iter().copied().enumerate() {
                prefetch_stretch(factors(row + 1));
                prefetch_stretch(target.out.wrapping_add((row + 1) * target.stride));
                if row < DEPTH {
                    prefetch_stretch(self.upcoming.stretch(row));
                    if rows + row < DEPTH {
                        prefetch_stretch(self.upcoming.stretch(rows + row));
                    }
                }
                let (factors, mut sums) = (factors(row), [s.zero(); VECTORS]);
                mask |= unskippable;
                while mask != 0 {
                    let index = mask.trailing_zeros() as usize;
                    mask &= mask - 1;
                    let factor = s.splat(*factors.add(index));
                    for (v, sum) in sums.iter_mut().enumerate() {
                        let panel = self.right.add(v / in_panel * panel_step);
                        let terms = s.read(panel.add(index * right_step + v % in_panel * S::LANES));
                        *sum = factor.mul_add(terms, *sum);
                    }
                }
                if unskippable != 0 && are_finite(s, &sums) {
                    unskippable = 0;
                }
                target.store_tile(s, row, 0, [sums]);
            }
        }
    }
}

#[inline(always)]
fn prefetch_stretch(start: *const f32) {
    for line in 0..DEPTH / LINE_FLOATS {
        prefetch(start.wrapping_add(line * LINE_FLOATS));
    }
}

/// A bit for each of `len` readable elements, up to [`DEPTH`], that is not zero.
#[inline(always)]
unsafe fn nonzero<S: Simd>(s: S, start: *const f32, len: usize) -> u64 {
    let mut zeros = 0;
    // SAFETY: no element past `len` is read.
    unsafe {
        if len == DEPTH {
            for vector in 0..DEPTH / S::LANES {
                let values = s.read(start.add(vector * S::LANES));
                zeros |= u64::from(s.mask_bits(values.eq(s.zero()))) << (vector * S::LANES);
            }
            return !zeros;
        }
        for first in (0..len).step_by(S::LANES) {
            let values = s.read_up_to(start.add(first), S::LANES.min(len - first));
            zeros |= u64::from(s.mask_bits(values.eq(s.zero()))) << first;
        }
    }
    !zeros & ((1 << len) - 1)
}
