//! When skipping pays, and how such a product is shared between threads.

use std::ops::Range;

use doppio_simd::cache::l2_floats;
use doppio_simd::is_xeon;
use doppio_threads::{free_threads, pieces};

use super::blocks::{self, Source, nc};
use super::masks::KC;
use crate::epilogue::{Epilogue, Target};
use crate::finiteness::Finiteness;
use crate::float::tile_shape;
use crate::matrix::Matrix;
use crate::operands::Lhs;
use crate::pack::with_contiguous_rows;
use crate::schedule::{PartTask, for_grid};

/// Rows of the left operand that repay fetching a block.
const MIN_ROWS: usize = 48;
const MIN_PRODUCTS: usize = 1 << 21;
/// Elements of the left operand that are looked at, and how many of them must be zero.
const SAMPLES: usize = 256;
const MIN_ZEROS: usize = SAMPLES * 3 / 8;
/// With the widest vectors, so few repay their search neither in a single block nor on a Xeon.
const MIN_ZEROS_FOR_WIDE_VECTORS: usize = SAMPLES * 5 / 8;

/// Whether [`multiply`] beats the dense product. Only the operands decide, never the threads.
pub(crate) fn suits(a: Matrix, n: usize) -> bool {
    suits_shape([a.rows, a.columns, n], a.columns) && has_enough_zeros(a, n)
}

/// Whether a product is large enough, if the rows on its left are made of runs of `run_len`.
pub fn suits_shape([m, k, n]: [usize; 3], run_len: usize) -> bool {
    // Processors with narrower vectors have too few load ports.
    tile_shape().lanes >= 8
        && m >= MIN_ROWS
        && run_len >= KC / 2
        && n >= nc()
        && m.saturating_mul(k).saturating_mul(n) >= MIN_PRODUCTS
}

/// Looks at a sample of a left operand that is not empty. The right one has `n` columns.
pub fn has_enough_zeros(a: Matrix, n: usize) -> bool {
    let needs_more = tile_shape().lanes > 8 && (n < 2 * nc() || is_xeon());
    let is_zero = |&sample: &usize| {
        let scrambled = (sample as u32).wrapping_mul(0x9e37_79b9);
        let column = (u64::from(scrambled) * a.columns as u64) >> u32::BITS;
        a.at(sample * a.rows / SAMPLES, column as usize) == 0.0
    };
    (0..SAMPLES).filter(is_zero).count()
        >= if needs_more { MIN_ZEROS_FOR_WIDE_VECTORS } else { MIN_ZEROS }
}

/// [`gemm`](crate::gemm) on this thread, for a caller that knows `a` to be mostly zeros. Neither
/// operand may be empty, and the rows of `b` must be contiguous and fill whole blocks.
pub fn gemm_in_place(
    a: Matrix,
    b: Matrix,
    finiteness: Finiteness,
    c: &mut [f32],
    stride: usize,
    epilogue: &Epilogue,
) {
    assert!(a.rows > 0 && a.columns > 0 && a.columns == b.rows);
    assert!(b.column_stride == 1 && b.columns.is_multiple_of(nc()));
    let target = Target::new(c, [a.rows, b.columns], stride, epilogue);
    with_contiguous_rows(a, &mut |lhs, rows| {
        let target = target.at(rows.start, 0);
        // SAFETY: the operands and the target were measured, and `c` is borrowed mutably.
        unsafe {
            multiply_part(lhs, Source::InPlace(b, finiteness), 0..rows.len(), 0..b.columns, &target)
        };
    });
}

/// Stores as many of the product's columns as fill whole blocks, and returns their number.
///
/// # Safety
/// `a` is not empty, `b` has a row for each of its columns, and `target` covers their product and
/// is this call's alone.
pub(crate) unsafe fn multiply(a: Matrix, b: Source, n: usize, target: &Target) -> usize {
    let n = n / nc() * nc();
    for_parts([a.rows, n], &|part, columns| {
        with_contiguous_rows(a.part(part.clone(), 0..a.columns), &mut |lhs, rows| {
            let target = target.at(part.start + rows.start, 0);
            // SAFETY: the tasks have disjoint parts of what the caller vouches for.
            unsafe { multiply_part(lhs, b, 0..rows.len(), columns.clone(), &target) };
        });
    });
    n
}

/// Calls `task` in parallel with rows and columns that cover a result of whole blocks.
pub fn for_parts([m, n]: [usize; 2], task: &PartTask) {
    let threads = free_threads();
    let row_parts = if m >= MIN_ROWS * threads { threads } else { 1 };
    let column_parts = (n / nc()).min(threads / row_parts);
    for_grid([m, n], [row_parts, column_parts], nc(), task);
}

/// Multiplies `rows` of `lhs` by `columns` of `b`, on this thread.
///
/// # Safety
/// `columns` are whole blocks. The operands are readable over them, and that part of `target`,
/// which is at row and column zero, is this call's alone.
pub unsafe fn multiply_part(
    lhs: Lhs,
    b: Source,
    rows: Range<usize>,
    columns: Range<usize>,
    target: &Target,
) {
    // The rows of the left operand are read again for each band of columns.
    let mc = (l2_floats() / 2 / lhs.k()).max(2 * KC);
    for rows in pieces(rows, mc, 1) {
        // SAFETY: these are some of the rows that the caller vouches for.
        unsafe { blocks::multiply(lhs, b, rows, columns.clone(), target) };
    }
}
