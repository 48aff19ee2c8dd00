//! Products that skip the zeros of the left operand, such as a rectifier leaves in activations and
//! their gradients.
//!
//! One row of the result stays in registers, and each element of the left operand that is not zero
//! adds a row of the right. That takes a load for every multiply-add, so it needs a block of the
//! right operand in the first-level cache. A zero that is skipped cannot turn an infinity into NaN.

use std::ops::Range;

use super::epilogue::{Epilogue, Target};
use super::matrix::Matrix;
use super::pack::pack_here;
use super::schedule::{piece, pieces, with_contiguous_rows};
use super::tile::{Left, Widths, panel_vectors};
use crate::cache::{LINE_FLOATS, l2_floats};
use crate::scratch::with_scratch;
use crate::simd::{Floats, Simd, dispatch, prefetch};
use crate::threads::{free_threads, parallel_for, share};

/// Vectors across a block: enough sums to keep two pipelines full.
const VECTORS: usize = 8;
/// Rows of a block: one for each bit of a mask.
pub(crate) const DEPTH: usize = u64::BITS as usize;
/// Rows of the left operand that repay fetching a block.
const MIN_ROWS: usize = 48;
const MIN_PRODUCTS: usize = 1 << 21;
/// Elements of the left operand that are looked at, and how many of them must be zero.
const SAMPLES: usize = 256;
const MIN_ZEROS: usize = SAMPLES * 3 / 8;

/// The right operand.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Plain(Matrix<'a>),
    Packed(&'a [f32]),
    /// Contiguous rows, read where they lie.
    InPlace(Matrix<'a>),
}

/// Whether [`multiply`] beats the dense product. Only the operands decide, never the threads.
pub(super) fn suits(a: Matrix, columns: usize) -> bool {
    suits_shape([a.rows, a.columns, columns], a.columns) && has_enough_zeros(a)
}

/// Whether a product is large enough, if the rows on its left are made of runs of `run_len`.
pub(crate) fn suits_shape([rows, depth, columns]: [usize; 3], run_len: usize) -> bool {
    // A block of wider vectors overflows the cache, and narrower ones have too few load ports.
    Widths::current().lanes == 8
        && rows >= MIN_ROWS
        && run_len >= DEPTH / 2
        && columns >= block_width()
        && rows.saturating_mul(depth).saturating_mul(columns) >= MIN_PRODUCTS
}

/// Looks at a sample of a matrix that is not empty.
pub(crate) fn has_enough_zeros(a: Matrix) -> bool {
    let is_zero = |&sample: &usize| {
        let scrambled = (sample as u32).wrapping_mul(0x9e37_79b9);
        let column = (u64::from(scrambled) * a.columns as u64) >> u32::BITS;
        a.at(sample * a.rows / SAMPLES, column as usize) == 0.0
    };
    (0..SAMPLES).filter(is_zero).count() >= MIN_ZEROS
}

pub(crate) fn block_width() -> usize {
    VECTORS * Widths::current().lanes
}

/// [`gemm`](super::gemm) on this thread, for a caller that knows `a` to be mostly zeros. Neither
/// operand may be empty, and the rows of `b` must be contiguous and fill whole blocks.
pub(crate) fn gemm_in_place(
    a: Matrix,
    b: Matrix,
    c: &mut [f32],
    stride: usize,
    epilogue: &Epilogue,
) {
    assert!(a.rows > 0 && a.columns > 0 && a.columns == b.rows);
    assert!(b.column_stride == 1 && b.columns.is_multiple_of(block_width()));
    let target = Target::new(c, [a.rows, b.columns], stride, epilogue);
    with_contiguous_rows(a, &mut |left, rows| {
        let target = target.at(rows.start, 0);
        // SAFETY: the operands and the target were measured, and `c` is borrowed mutably.
        unsafe { multiply_part(left, Source::InPlace(b), 0..rows.len(), 0..b.columns, &target) };
    });
}

/// Stores as many of the product's columns as fill whole blocks, and returns their number.
///
/// # Safety
/// `a` is not empty, `b` has a row for each of its columns, and `target` covers their product and
/// is this call's alone.
pub(super) unsafe fn multiply(a: Matrix, b: Source, columns: usize, target: &Target) -> usize {
    let columns = columns / block_width() * block_width();
    for_parts([a.rows, columns], &|part, columns| {
        with_contiguous_rows(a.part(part.clone(), 0..a.columns), &mut |left, rows| {
            let target = target.at(part.start + rows.start, 0);
            // SAFETY: the tasks have disjoint parts of what the caller vouches for.
            unsafe { multiply_part(left, b, 0..rows.len(), columns.clone(), &target) };
        });
    });
    columns
}

/// Calls `task` in parallel with rows and columns that cover a result of whole blocks.
pub(crate) fn for_parts(
    [rows, columns]: [usize; 2],
    task: &(dyn Fn(Range<usize>, Range<usize>) + Sync),
) {
    let (threads, width) = (free_threads(), block_width());
    let row_parts = if rows >= MIN_ROWS * threads { threads } else { 1 };
    let column_parts = (columns / width).min(threads / row_parts);
    parallel_for(row_parts * column_parts, |index| {
        task(
            share(rows, row_parts, index % row_parts),
            piece(&(0..columns), width, column_parts, index / row_parts),
        );
    });
}

/// Multiplies `rows` of `left` by `columns` of `b`, on this thread.
///
/// # Safety
/// `columns` are whole blocks. The operands are readable over them, and that part of `target`,
/// which is at row and column zero, is this call's alone.
pub(crate) unsafe fn multiply_part(
    left: Left,
    b: Source,
    rows: Range<usize>,
    columns: Range<usize>,
    target: &Target,
) {
    let blocks = left.runs.len() * left.run_len.div_ceil(DEPTH);
    // The rows of the left operand are read again for each band of columns.
    for rows in pieces(rows, (l2_floats() / 2 / left.depth()).max(2 * DEPTH), 1) {
        // One start more than there are rows, for the last to prefetch.
        with_scratch(rows.len() + 1, |starts: &mut [usize]| {
            left.write_row_starts(rows.start, starts);
            with_scratch(blocks * rows.len(), |masks: &mut [u64]| {
                // SAFETY: the caller vouches for the rows and the columns.
                unsafe {
                    dispatch!(|s| find_nonzero(s, left, &starts[..rows.len()], masks));
                    let (columns, target) = (columns.clone(), target.at(rows.start, 0));
                    multiply_blocks(left, starts, masks, b, columns, &target);
                }
            });
        });
    }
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
    with_scratch(DEPTH * width, |copy: &mut [f32]| {
        for column in columns.step_by(width) {
            for ((offset, Range { start: top, end: bottom }), masks) in
                depth_blocks(left).zip(masks.chunks_exact(starts.len() - 1))
            {
                let (right, panel_step, right_step) = match b {
                    Source::Packed(packed) => {
                        (&packed[column * depth + top * panel..], depth * panel, panel)
                    }
                    Source::Plain(b) => {
                        pack_here(b.part(top..bottom, column..column + width), copy);
                        (&*copy, (bottom - top) * panel, panel)
                    }
                    Source::InPlace(b) => {
                        (&b.data[top * b.row_stride + column..], panel, b.row_stride)
                    }
                };
                let next = if bottom < depth { [bottom, column] } else { [0, column + width] };
                let block = Block {
                    masks,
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
                        Source::InPlace(_) => dispatch!(|s| block.multiply::<_, false>(s)),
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
            Source::Packed(packed) => {
                (packed, column * depth + row * panel, panel.ilog2(), depth * panel)
            }
            Source::Plain(Matrix { data, row_stride, column_stride, .. })
            | Source::InPlace(Matrix { data, row_stride, column_stride, .. }) => {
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

#[cfg(test)]
mod tests {
    use super::super::{gemm, gemm_packed, pack, packed_len};
    use super::*;
    use crate::simd::for_each_isa;
    use crate::testing::{Cases, Terms, assert_close};

    fn rectified(cases: &mut Cases, len: usize) -> Vec<f32> {
        cases.values(len).iter().map(|value| value.max(0.0)).collect()
    }

    #[test]
    fn products_of_rectified_operands_match_the_reference() {
        let mut cases = Cases::new(3);
        for [m, k, n] in [[64, 256, 128], [49, 203, 217], [301, 37, 200], [150, 700, 65]].repeat(3)
        {
            let (a, b) = (rectified(&mut cases, m * k), cases.values(k * n));
            let [a, b] = [(&a, m, k), (&b, k, n)].map(|(data, rows, columns)| match cases.flip() {
                true => Matrix::new(data, rows, columns),
                false => Matrix::new(data, columns, rows).t(),
            });
            let dot = |at: usize| {
                (0..k).map(|i| f64::from(a.at(at / n, i) * b.at(i, at % n))).sum::<f64>()
            };
            let product = Vec::from_iter((0..m * n).map(|at| dot(at) as f32));
            let (terms, old) = (Terms::new(&mut cases, [m, n], true), cases.values(m * (n + 3)));
            let expected = terms.apply(&product, &old, n + 3);
            for_each_isa(|| {
                assert_eq!(suits(a, n), Widths::current().lanes == 8);
                let (mut plain, mut prepared) = (old.clone(), old.clone());
                gemm(a, b, &mut plain, n + 3, &terms.epilogue());
                let mut packed = vec![f32::NAN; packed_len(k, n)];
                pack(b, &mut packed);
                gemm_packed(a, &packed, n, &mut prepared, n + 3, &terms.epilogue());
                assert_close(&[plain, prepared].concat(), &expected.repeat(2), 1e-4, (m, k, n));
            });
        }
    }

    #[test]
    fn nan_is_not_skipped_and_dense_operands_are_left_alone() {
        let mut cases = Cases::new(4);
        let (mut a, b, mut c) =
            (rectified(&mut cases, 128 * 128), cases.values(128 * 128), vec![0.0; 128 * 128]);
        a[5] = f32::NAN;
        let [a, b] = [&a, &b].map(|data| Matrix::new(data, 128, 128));
        gemm(a, b, &mut c, 128, &Epilogue::ASSIGN);
        assert!(c.iter().enumerate().all(|(at, value)| value.is_nan() == (at < 128)));
        assert!(!suits(b, 128));
    }
}
