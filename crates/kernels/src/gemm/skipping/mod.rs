//! Products that skip the zeros of the left operand, such as a rectifier leaves in activations and
//! their gradients.
//!
//! One row of the result stays in registers, and each element of the left operand that is not zero
//! adds a row of the right. That takes a load for every multiply-add, so it needs a block of the
//! right operand in the first-level cache.
//!
//! Zero times an infinity or NaN is NaN, so a zero is skipped only where the right operand is finite.
//! Unless that is known, the first row of each block multiplies its zeros too. Its sums are then
//! finite only if the whole block is, and otherwise the other rows skip nothing either.

mod blocks;

use std::ops::Range;

pub(crate) use blocks::{DEPTH, block_width};

use super::epilogue::{Epilogue, Target};
use super::finiteness::Finiteness;
use super::matrix::Matrix;
use super::schedule::{piece, pieces, with_contiguous_rows};
use super::tile::{Left, Widths};
use crate::cache::l2_floats;
use crate::threads::{free_threads, parallel_for, share};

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
    Packed(&'a [f32], Finiteness),
    /// Contiguous rows, read where they lie.
    InPlace(Matrix<'a>, Finiteness),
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

/// [`gemm`](super::gemm) on this thread, for a caller that knows `a` to be mostly zeros. Neither
/// operand may be empty, and the rows of `b` must be contiguous and fill whole blocks.
pub(crate) fn gemm_in_place(
    a: Matrix,
    b: Matrix,
    finiteness: Finiteness,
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
        unsafe {
            multiply_part(
                left,
                Source::InPlace(b, finiteness),
                0..rows.len(),
                0..b.columns,
                &target,
            )
        };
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
    // The rows of the left operand are read again for each band of columns.
    for rows in pieces(rows, (l2_floats() / 2 / left.depth()).max(2 * DEPTH), 1) {
        // SAFETY: these are some of the rows that the caller vouches for.
        unsafe { blocks::multiply(left, b, rows, columns.clone(), target) };
    }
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
                gemm_packed(
                    a,
                    &packed,
                    Finiteness::of(&packed),
                    n,
                    &mut prepared,
                    n + 3,
                    &terms.epilogue(),
                );
                assert_close(&[plain, prepared].concat(), &expected.repeat(2), 1e-4, (m, k, n));
            });
        }
    }

    #[test]
    fn zero_times_an_infinity_or_nan_is_nan() {
        let mut cases = Cases::new(5);
        let [m, k, n] = [70, 200, 200];
        for special in [f32::INFINITY, f32::NEG_INFINITY, f32::NAN].repeat(4) {
            let a = rectified(&mut cases, m * k);
            let mut b = cases.values(k * n);
            let row = cases.size(0..=k - 1);
            let column = cases.size(0..=n - 1);
            b[row * n + column] = special;
            let a = Matrix::new(&a, m, k);
            let b = Matrix::new(&b, k, n);
            let dot = |at: usize| (0..k).map(|i| a.at(at / n, i) * b.at(i, at % n)).sum::<f32>();
            let expected = Vec::from_iter((0..m * n).map(dot));
            for_each_isa(|| {
                let mut c = vec![0.0; m * n];
                gemm(a, b, &mut c, n, &Epilogue::ASSIGN);
                assert_close(&c, &expected, 1e-4, (special, row, column));
                let mut packed = vec![0.0; packed_len(k, n)];
                pack(b, &mut packed);
                gemm_packed(a, &packed, Finiteness::of(&packed), n, &mut c, n, &Epilogue::ASSIGN);
                assert_close(&c, &expected, 1e-4, ("packed", special, row, column));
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
