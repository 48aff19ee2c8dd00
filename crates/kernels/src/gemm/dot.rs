//! Thin products as dot products, where packing would cost as much as multiplying.

use std::ops::Range;

use super::epilogue::Target;
use super::matrix::Matrix;
use super::schedule::MIN_TASK_PRODUCTS;
use crate::simd::{Floats, MAX_LANES, Simd, dispatch};
use crate::threads::parallel_ranges;

/// Rows of the long operand that are read together.
const GROUP: usize = 4;

/// Whether both operands are contiguous along the depth, and one of them is thin.
pub(super) fn suits(a: Matrix, b: Matrix) -> bool {
    a.column_stride == 1 && b.row_stride == 1 && a.rows.min(b.columns) <= 4 && a.columns >= 16
}

/// # Safety
/// The operands suit, and `target` covers their product and is this call's alone.
pub(super) unsafe fn multiply(a: Matrix, b: Matrix, target: &Target) {
    let long_is_b = a.rows <= b.columns;
    let (thin, long) = if long_is_b { (a, b.t()) } else { (b.t(), a) };
    // Reading the long operand takes longer than its few products.
    let min_groups = (MIN_TASK_PRODUCTS / 8).div_ceil(GROUP * long.columns);
    parallel_ranges(long.rows.div_ceil(GROUP), min_groups, |groups| {
        // SAFETY: each task has its own rows of the long operand, and so of the result.
        dispatch!(|s| unsafe { multiply_groups(s, thin, long, long_is_b, groups.clone(), target) });
    });
}

#[inline(always)]
unsafe fn multiply_groups<S: Simd>(
    s: S,
    thin: Matrix,
    long: Matrix,
    long_is_b: bool,
    groups: Range<usize>,
    target: &Target,
) {
    for first in groups.map(|group| group * GROUP) {
        let count = GROUP.min(long.rows - first);
        let others =
            std::array::from_fn(|i| &long.data[(first + i.min(count - 1)) * long.row_stride..]);
        for index in 0..thin.rows {
            let sums = dots(s, &thin.data[index * thin.row_stride..][..thin.columns], others);
            if long_is_b {
                // SAFETY: these are `count` columns of the group, in a row of the result.
                unsafe { target.store(s, index, first, s.load(&sums), count) };
            } else {
                for (row, &sum) in (first..).zip(&sums[..count]) {
                    // SAFETY: this is a row of the group, in a column of the result.
                    unsafe { target.store(s, row, index, s.splat(sum), 1) };
                }
            }
        }
    }
}

/// The dot products of `one` with the start of each of the `others`, followed by zeros.
#[inline(always)]
fn dots<S: Simd>(s: S, one: &[f32], others: [&[f32]; GROUP]) -> [f32; MAX_LANES] {
    assert!(others.iter().all(|other| other.len() >= one.len()));
    let mut sums = [[s.zero(); 2]; GROUP];
    let mut index = 0;
    while index + 2 * S::LANES <= one.len() {
        for half in 0..2 {
            let factor = s.load(&one[index..]);
            for (sums, other) in sums.iter_mut().zip(others) {
                // SAFETY: `other` is as long as `one`, which has a vector here.
                sums[half] =
                    factor.mul_add(unsafe { s.read(other.as_ptr().add(index)) }, sums[half]);
            }
            index += S::LANES;
        }
    }
    while index < one.len() {
        let factor = s.load_partial(&one[index..]);
        for (sums, other) in sums.iter_mut().zip(others) {
            sums[0] = factor.mul_add(s.load_partial(&other[index..one.len()]), sums[0]);
        }
        index += S::LANES;
    }
    let mut totals = [0.0; MAX_LANES];
    for (total, [even, odd]) in totals.iter_mut().zip(sums) {
        *total = (even + odd).sum();
    }
    totals
}
