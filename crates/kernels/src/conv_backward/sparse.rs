//! Products that skip the zeros of their left operand.
//!
//! Max pooling and rectifiers pass no gradient to most of their inputs, so the convolution before
//! them gets a gradient that is mostly zeros. A skipped zero stays zero even against an infinity.

use crate::gemm::extent;
use crate::gemm::schedule::pieces;
use crate::gemm::tile::Widths;
use crate::scratch::with_scratch;
use crate::simd::{Floats, Simd, dispatch};

/// Vectors of one row of the result that stay in registers.
const VECTORS: usize = 8;
/// A panel of the right operand of this size stays in the first-level cache.
const PANEL_FLOATS: usize = 6 << 10;
const SAMPLES: usize = 512;
/// A multiply-add takes as long as this many in a dense product, since each needs a load.
const PRODUCT_COST: usize = 2;
/// Testing an element for zero takes as long as this many multiply-adds.
const TEST_COST: usize = 32;
/// Keeps offsets into a panel within 32 bits.
const MAX_COLUMNS: usize = 1 << 20;

/// The columns of a product must be a multiple of this.
pub(super) fn panel_width() -> usize {
    VECTORS * Widths::current().lanes
}

/// The depth that a product takes in one pass.
pub(super) fn block_depth() -> usize {
    PANEL_FLOATS / panel_width()
}

/// Whether a sample of `left` has so many zeros that skipping them beats a dense product.
pub(super) fn is_faster(left: &[f32], columns: usize) -> bool {
    if !(TEST_COST..MAX_COLUMNS).contains(&columns) {
        return false;
    }
    let sample = left.iter().step_by((left.len() / SAMPLES) | 1);
    let (all, used) = (sample.len(), sample.filter(|&&value| value != 0.0).count());
    used * columns.next_multiple_of(panel_width()) * PRODUCT_COST + all * TEST_COST < all * columns
}

/// The shape of a product, whose right operand and result have rows `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub(super) rows: usize,
    pub(super) depth: usize,
    pub(super) columns: usize,
    pub(super) left_stride: usize,
    pub(super) stride: usize,
    pub(super) accumulate: bool,
}

impl Product {
    /// Multiplies on this thread. No size may be zero.
    pub(super) fn compute(&self, left: &[f32], right: &[f32], result: &mut [f32]) {
        assert!(self.columns.is_multiple_of(panel_width()) && self.stride < 2 * MAX_COLUMNS);
        for part in pieces(0..self.depth, block_depth(), 1) {
            let accumulate = self.accumulate || part.start > 0;
            let block = Self { depth: part.len(), accumulate, ..*self };
            let (left, right) = (&left[part.start..], &right[part.start * self.stride..]);
            with_scratch(self.rows * (2 * block.depth + 1), |scratch: &mut [u32]| {
                let (entries, counts) = scratch.split_at_mut(2 * self.rows * block.depth);
                let (entries, _) = entries.as_chunks_mut();
                block.list_entries(left, counts, entries);
                // SAFETY: each entry holds the offset of one of the block's rows.
                dispatch!(|s| unsafe { block.multiply(s, counts, entries, right, result) });
            });
        }
    }

    /// Lists what is not zero, as its bits and the offset of the right operand's row that it scales.
    /// Each row has `depth` entries of room, and its count in `counts`.
    fn list_entries(&self, left: &[f32], counts: &mut [u32], entries: &mut [[u32; 2]]) {
        for (row, (listed, entries)) in
            counts.iter_mut().zip(entries.chunks_mut(self.depth)).enumerate()
        {
            let (mut count, mut offset) = (0, 0);
            for value in &left[row * self.left_stride..][..entries.len()] {
                // SAFETY: `count` is at most the number of values before this one.
                *unsafe { entries.get_unchecked_mut(count) } = [value.to_bits(), offset];
                // Zeros come in no order, so a branch would be mispredicted.
                count += usize::from(value.to_bits() << 1 != 0);
                offset += self.stride as u32;
            }
            *listed = count as u32;
        }
    }

    /// # Safety
    /// The entries are those of [`Self::list_entries`].
    #[inline(always)]
    unsafe fn multiply<S: Simd>(
        &self,
        s: S,
        counts: &[u32],
        entries: &[[u32; 2]],
        right: &[f32],
        result: &mut [f32],
    ) {
        let right = &right[..extent([self.depth, self.columns], [self.stride, 1])];
        for column in (0..self.columns).step_by(VECTORS * S::LANES) {
            let panel = right[column..].as_ptr();
            for (row, &count) in counts.iter().enumerate() {
                let result = &mut result[row * self.stride + column..][..VECTORS * S::LANES];
                let mut sums = [s.zero(); VECTORS];
                for &[bits, offset] in &entries[row * self.depth..][..count as usize] {
                    let factor = s.splat(f32::from_bits(bits));
                    for (index, sum) in sums.iter_mut().enumerate() {
                        // SAFETY: the offset is that of a row, and the panel lies within the columns.
                        let values =
                            unsafe { s.read(panel.add(offset as usize + index * S::LANES)) };
                        *sum = values.mul_add(factor, *sum);
                    }
                }
                for (index, &sum) in sums.iter().enumerate() {
                    let result = &mut result[index * S::LANES..];
                    if self.accumulate { sum + s.load(result) } else { sum }.store(result);
                }
            }
        }
    }
}
