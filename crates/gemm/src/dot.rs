//! Products as dot products, where packing would cost more than adding up the lanes does.
//!
//! The vectors run along K, so both operands are read where they lie. The operand with more rows
//! streams past once, a group of rows at a time, and each group meets every row of the short one.

use std::ops::Range;

use doppio_simd::cache::l2_floats;
use doppio_simd::{Floats, Simd, dispatch};
use doppio_threads::parallel_ranges;

use crate::epilogue::Target;
use crate::float::tile_shape;
use crate::matrix::Matrix;
use crate::operands::Prefetcher;
use crate::schedule::MIN_TASK_PRODUCTS;

/// Rows of the long operand that stay in the first-level cache while the short one passes.
const GROUP: usize = 4;

/// Whether both operands are contiguous along K, which is long beside one of them.
pub(crate) fn suits(a: Matrix, b: Matrix) -> bool {
    let k = a.columns;
    let lanes = tile_shape().lanes;
    // A short `b` is cheap to pack, but leaves lanes empty.
    let short = if b.columns < lanes { a.rows.min(b.columns) } else { a.rows };
    let deep = k >= 16.max(short.saturating_mul(lanes / 2));
    let few = short <= 3 || short <= 32 && short * k <= l2_floats() / 2;
    a.column_stride == 1 && b.row_stride == 1 && deep && few
}

/// # Safety
/// The operands suit, and `target` covers their product and is this call's alone.
pub(crate) unsafe fn multiply(a: Matrix, b: Matrix, target: &Target) {
    let long_is_b = a.rows <= b.columns;
    let short = if long_is_b { a } else { b.t() };
    let long = if long_is_b { b.t() } else { a };
    let product = Product { short, long, long_is_b, target };
    // Reading a row takes as long as several products with it.
    let min_groups = MIN_TASK_PRODUCTS.div_ceil(GROUP * long.columns * short.rows.max(8));
    parallel_ranges(long.rows.div_ceil(GROUP), min_groups, |groups| {
        // SAFETY: each task has its own rows of the long operand, and so its own results.
        dispatch!(|s| unsafe { product.multiply_groups(s, groups.clone()) });
    });
}

/// Every row of `short` times every row of `long`.
struct Product<'a> {
    short: Matrix<'a>,
    long: Matrix<'a>,
    long_is_b: bool,
    target: &'a Target,
}

impl Product<'_> {
    #[inline(always)]
    unsafe fn multiply_groups<S: Simd>(&self, s: S, groups: Range<usize>) {
        let Self { short, long, .. } = self;
        let passes = short.rows.div_ceil(3);
        let mut next_group = Prefetcher::new(long.data.as_ptr(), GROUP * S::LANES, passes);
        for group in groups {
            let group = group * GROUP..long.rows.min((group + 1) * GROUP);
            next_group.restart_at(long.data.as_ptr().wrapping_add(group.end * long.row_stride));
            let mut row = 0;
            while row < short.rows {
                // SAFETY: the rows exist. Four are taken as two and two, which fill the pipelines.
                row += unsafe {
                    match short.rows - row {
                        1 => self.tile::<S, 1>(s, row, &group, &mut next_group),
                        2 | 4 => self.tile::<S, 2>(s, row, &group, &mut next_group),
                        _ => self.tile::<S, 3>(s, row, &group, &mut next_group),
                    }
                };
            }
        }
    }

    /// Multiplies `R` rows of the short operand with a group, and returns `R`.
    #[inline(always)]
    unsafe fn tile<S: Simd, const R: usize>(
        &self,
        s: S,
        first: usize,
        group: &Range<usize>,
        next_group: &mut Prefetcher,
    ) -> usize {
        let Self { short, long, long_is_b, target } = *self;
        let start =
            |matrix: Matrix, row: usize| matrix.data.as_ptr().wrapping_add(row * matrix.row_stride);
        let shorts: [_; R] = std::array::from_fn(|r| start(short, first + r));
        let longs: [_; GROUP] =
            std::array::from_fn(|g| start(long, (group.start + g).min(group.end - 1)));
        let mut sums = [[s.zero(); GROUP]; R];
        let mut index = 0;
        // SAFETY: a matrix lies within its data, and the results are those of these rows.
        unsafe {
            while index + S::LANES <= short.columns {
                add_products(s, &mut sums, &shorts, &longs, index, S::LANES);
                next_group.advance();
                index += S::LANES;
            }
            if index < short.columns {
                add_products(s, &mut sums, &shorts, &longs, index, short.columns - index);
            }
            let mut totals = [s.zero(); R];
            for (total, &sums) in totals.iter_mut().zip(&sums) {
                *total = s.sum_each(sums);
            }
            for (row, &totals) in (first..).zip(&totals) {
                if long_is_b {
                    target.store(s, row, group.start, totals, group.len());
                } else {
                    for (other, &total) in group.clone().zip(&totals.to_array()) {
                        target.store(s, other, row, s.splat(total), 1);
                    }
                }
            }
        }
        R
    }
}

#[inline(always)]
unsafe fn add_products<S: Simd, const R: usize>(
    s: S,
    sums: &mut [[S::F32; GROUP]; R],
    shorts: &[*const f32; R],
    longs: &[*const f32; GROUP],
    index: usize,
    count: usize,
) {
    for g in 0..GROUP {
        // SAFETY: the caller vouches for `count` elements of each row.
        unsafe {
            let factor = s.read_up_to(longs[g].add(index), count);
            for r in 0..R {
                sums[r][g] = factor.mul_add(s.read_up_to(shorts[r].add(index), count), sums[r][g]);
            }
        }
    }
}
