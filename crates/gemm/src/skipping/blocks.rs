//! The inner loop of a product that skips zeros.

use std::ops::Range;

use doppio_simd::cache::l1_floats;
use doppio_simd::{Floats, Simd, dispatch, prefetch_floats};
use doppio_threads::with_scratch;

use super::masks::{KC, find_nonzero, k_blocks};
use crate::epilogue::Target;
use crate::finiteness::{Finiteness, are_finite};
use crate::float::{FloatKernel, tile_shape};
use crate::matrix::Matrix;
use crate::microkernel::Microkernel;
use crate::operands::{Lhs, Panels};
use crate::pack::pack_on_this_thread;

/// The sums in flight that keep two pipelines of multiply-adds full.
const SUMS: usize = 8;
/// The widest block that leaves half of a first-level cache free.
const MAX_NC: usize = 64;

/// The right operand.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// Packed a block at a time.
    Unpacked(Matrix<'a>),
    /// From [`pack`](crate::pack()).
    Packed(&'a [f32], Finiteness),
    /// Contiguous rows, read where they lie.
    InPlace(Matrix<'a>, Finiteness),
}

impl Source<'_> {
    fn finiteness(self) -> Finiteness {
        match self {
            Self::Unpacked(_) => Finiteness::Unknown,
            Self::Packed(_, finiteness) | Self::InPlace(_, finiteness) => finiteness,
        }
    }
}

/// The columns of `B` in a block.
#[inline]
pub fn nc() -> usize {
    (SUMS * tile_shape().lanes).min(MAX_NC)
}

/// Whether two blocks side by side fit the registers and the first-level cache. They then share each
/// element of `A`, and give the same bits as they do apart.
fn doubles_blocks() -> bool {
    SUMS * tile_shape().lanes > MAX_NC && 2 * KC * MAX_NC < l1_floats()
}

/// # Safety
/// As for [`multiply_part`](super::multiply_part).
pub(super) unsafe fn multiply(
    lhs: Lhs,
    b: Source,
    rows: Range<usize>,
    columns: Range<usize>,
    target: &Target,
) {
    let m = rows.len();
    let masks_per_row = lhs.runs.len() * lhs.run_len.div_ceil(KC);
    // There is one offset more than there are rows, for the last row to prefetch.
    with_scratch(m + 1, |row_offsets: &mut [usize]| {
        let mut cursor = lhs.rows_from(rows.start);
        for offset in &mut *row_offsets {
            let [row] = cursor.take_strip(&lhs);
            *offset = row.addr().wrapping_sub(lhs.start.addr()) / size_of::<f32>();
        }
        with_scratch(masks_per_row * m, |masks: &mut [u64]| {
            // SAFETY: the caller vouches for the rows and the columns.
            unsafe {
                dispatch!(|s| find_nonzero(s, lhs, &row_offsets[..m], masks));
                multiply_blocks(lhs, row_offsets, masks, b, columns, &target.at(rows.start, 0));
            }
        });
    });
}

unsafe fn multiply_blocks(
    lhs: Lhs,
    row_offsets: &[usize],
    masks: &[u64],
    b: Source,
    columns: Range<usize>,
    target: &Target,
) {
    let m = row_offsets.len() - 1;
    let k = lhs.k();
    let nc = nc();
    let nr = tile_shape().nr;
    let may_double = matches!(b, Source::Packed(..)) && doubles_blocks();
    with_scratch(KC * nc, |copy: &mut [f32]| {
        let mut column = columns.start;
        while column < columns.end {
            let is_double = may_double && column + 2 * nc <= columns.end;
            let nc = if is_double { 2 * nc } else { nc };
            doppio_threads::cancellation_point(m.saturating_mul(k * nc));
            for ((offset, ks), masks) in k_blocks(lhs).zip(masks.chunks_exact(m)) {
                let panels = match b {
                    Source::Packed(packed, _) => Panels {
                        first: packed[column * k + ks.start * nr..].as_ptr(),
                        row_stride: nr,
                        panel_stride: k * nr,
                    },
                    Source::Unpacked(b) => {
                        pack_on_this_thread(b.part(ks.clone(), column..column + nc), copy);
                        Panels { first: copy.as_ptr(), row_stride: nr, panel_stride: ks.len() * nr }
                    }
                    Source::InPlace(b, _) => Panels {
                        first: b.data[ks.start * b.row_stride + column..].as_ptr(),
                        row_stride: b.row_stride,
                        panel_stride: nr,
                    },
                };
                let next = if ks.end < k { [ks.end, column] } else { [0, column + nc] };
                let block = Block {
                    masks,
                    unskippable: match b.finiteness() {
                        Finiteness::Finite => 0,
                        Finiteness::Unknown => u64::MAX >> (KC - ks.len()),
                    },
                    a: lhs.start.wrapping_add(offset),
                    row_offsets,
                    panels,
                    next_block: NextBlock::new(b, next, k, nr),
                    target: target.at(0, column).for_k_block(ks.start == 0, ks.end == k),
                };
                // SAFETY: the block is a part of the product.
                unsafe {
                    match b {
                        Source::InPlace(..) => dispatch!(|s| block.multiply::<_, false>(s)),
                        _ if is_double => dispatch!(|s| block.multiply_double(s)),
                        _ => dispatch!(|s| block.multiply::<_, true>(s)),
                    }
                }
            }
            column += nc;
        }
    });
}

/// The next block of the right operand, as [`KC`] chunks of [`KC`] elements. Each row of the left
/// operand prefetches one.
struct NextBlock {
    start: *const f32,
    /// The logarithm of the number of chunks that follow each other directly.
    run_bits: u32,
    run_stride: usize,
}

impl NextBlock {
    fn new(b: Source, [row, column]: [usize; 2], k: usize, nr: usize) -> Self {
        match b {
            Source::Packed(packed, _) => Self {
                start: packed.as_ptr().wrapping_add(column * k + row * nr),
                run_bits: nr.ilog2(),
                run_stride: k * nr,
            },
            Source::Unpacked(b) | Source::InPlace(b, _) => Self {
                start: b.data.as_ptr().wrapping_add(row * b.row_stride + column * b.column_stride),
                run_bits: 0,
                run_stride: b.row_stride.max(b.column_stride),
            },
        }
    }

    #[inline(always)]
    fn chunk(&self, index: usize) -> *const f32 {
        let run = index >> self.run_bits;
        self.start.wrapping_add(run * self.run_stride + (index - (run << self.run_bits)) * KC)
    }
}

/// Up to [`KC`] columns of the left operand, times [`nc`] columns of the right.
struct Block<'a> {
    /// Which elements of each row are not zero.
    masks: &'a [u64],
    /// A bit for every row of the right operand, unless that is known to be finite.
    unskippable: u64,
    a: *const f32,
    /// Where each row starts from `a`, and then the row after the last.
    row_offsets: &'a [usize],
    panels: Panels<f32>,
    next_block: NextBlock,
    target: Target,
}

impl Block<'_> {
    /// # Safety
    /// The operands and the target cover the block, and no mask has a bit past it.
    #[inline(always)]
    unsafe fn multiply<S: Simd, const PACKED: bool>(&self, s: S) {
        // SAFETY: the contract is the same, and either count of vectors makes `nc` columns.
        unsafe {
            if const { SUMS * S::LANES <= MAX_NC } {
                self.multiply_rows::<S, PACKED, SUMS>(s);
            } else {
                self.multiply_rows::<S, PACKED, { SUMS / 2 }>(s);
            }
        }
    }

    /// # Safety
    /// As for [`Self::multiply`], with two blocks of a packed operand, where [`doubles_blocks`].
    #[inline(always)]
    unsafe fn multiply_double<S: Simd>(&self, s: S) {
        if const { SUMS * S::LANES > MAX_NC } {
            // SAFETY: the contract is the same.
            unsafe { self.multiply_rows::<S, true, SUMS>(s) };
        }
    }

    #[inline(always)]
    unsafe fn multiply_rows<S: Simd, const PACKED: bool, const V: usize>(&self, s: S) {
        // A local copy can stay in registers, since no store can change it.
        let target = self.target;
        let mut rows = self.masks.iter().enumerate();
        // SAFETY: the caller vouches for each row.
        unsafe {
            if self.unskippable != 0 {
                for (row, _) in &mut rows {
                    let sums = self.sum_row::<S, PACKED, V>(s, row, self.unskippable);
                    target.store_tile(s, row, 0, [sums]);
                    if are_finite(s, &sums) {
                        break;
                    }
                }
            }
            for (row, &nonzero) in rows {
                target.store_tile(s, row, 0, [self.sum_row::<S, PACKED, V>(s, row, nonzero)]);
            }
        }
    }

    /// Multiplies the elements of a row that `mask` selects, and prefetches for the rows to come.
    #[inline(always)]
    unsafe fn sum_row<S: Simd, const PACKED: bool, const V: usize>(
        &self,
        s: S,
        row: usize,
        mut mask: u64,
    ) -> [S::F32; V] {
        let m = self.masks.len();
        let a_row = |row: usize| self.a.wrapping_add(self.row_offsets[row]);
        prefetch_chunk(a_row(row + 1));
        for block in 0..(V * S::LANES).div_ceil(MAX_NC) {
            prefetch_chunk(self.target.at(row + 1, block * MAX_NC).start());
            if row < KC {
                prefetch_chunk(self.next_block.chunk(block * KC + row));
                if m + row < KC {
                    prefetch_chunk(self.next_block.chunk(block * KC + m + row));
                }
            }
        }

        let a = a_row(row);
        let mut sums = [s.zero(); V];
        // SAFETY: the caller vouches for the elements that the mask selects.
        unsafe {
            if const { SUMS * S::LANES <= MAX_NC } {
                while mask != 0 {
                    self.add_lowest::<S, PACKED, V>(s, a, &mut mask, &mut sums);
                }
                return sums;
            }
            // A row has too few vectors to fill the pipelines, so two sets of sums take turns.
            let mut others = sums;
            if mask.count_ones() % 2 == 1 {
                self.add_lowest::<S, PACKED, V>(s, a, &mut mask, &mut others);
            }
            while mask != 0 {
                self.add_lowest::<S, PACKED, V>(s, a, &mut mask, &mut sums);
                self.add_lowest::<S, PACKED, V>(s, a, &mut mask, &mut others);
            }
            for (sum, other) in sums.iter_mut().zip(others) {
                *sum = *sum + other;
            }
        }
        sums
    }

    /// Takes the lowest bit off `mask`, and adds that element of `a` times its row of the block.
    #[inline(always)]
    unsafe fn add_lowest<S: Simd, const PACKED: bool, const V: usize>(
        &self,
        s: S,
        a: *const f32,
        mask: &mut u64,
        sums: &mut [S::F32; V],
    ) {
        // Each constant takes a multiplication or an addition off the way to every load.
        let nr = FloatKernel::<S>::TILE.nr;
        let row_stride = if PACKED { nr } else { self.panels.row_stride };
        let panel_stride = if PACKED { self.panels.panel_stride } else { nr };
        let index = mask.trailing_zeros() as usize;
        *mask &= *mask - 1;
        // SAFETY: the caller vouches for the elements that the mask selects.
        unsafe {
            let factor = s.splat(*a.add(index));
            for (vector, sum) in sums.iter_mut().enumerate() {
                let column = vector * S::LANES;
                let panel = self.panels.first.add(column / nr * panel_stride);
                let b = s.read(panel.add(index * row_stride + column % nr));
                *sum = factor.mul_add(b, *sum);
            }
        }
    }
}

#[inline(always)]
fn prefetch_chunk(start: *const f32) {
    prefetch_floats(start, KC);
}
