//! Products of a sparse matrix and a dense one. Indices out of range panic.
//!
//! The sparse one is in compressed sparse row (CSR) form. Each of its elements adds a multiple of one
//! dense row to a row of the result, so the vectors run along the dense rows.

use std::ops::Range;

use doppio_simd::{Floats, Simd, dispatch};
use doppio_threads::parallel_chunks;

/// Vectors of an output row that stay in registers while its terms are summed.
const TILE: usize = 8;
/// Multiply-adds that repay handing work to another thread.
const MIN_WORK: usize = 1 << 16;

/// A matrix stored row by row. Stored column by column, it is this type's transpose.
#[derive(Clone, Copy, Debug)]
pub struct Compressed<'a> {
    /// Where each row starts in `indices`, then their number.
    pub starts: &'a [i32],
    /// The column of each element.
    pub indices: &'a [i32],
    /// The elements, or `None` if all are 1.
    pub values: Option<&'a [f32]>,
}

impl Compressed<'_> {
    fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    fn span(&self, row: usize) -> Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    #[inline(always)]
    fn element(&self, at: usize) -> (usize, f32) {
        (self.indices[at] as usize, self.values.map_or(1.0, |values| values[at]))
    }
}

/// `c += a · b`, where `b` and `c` have `width` columns.
pub fn add_product(a: Compressed, b: &[f32], c: &mut [f32], width: usize) {
    assert_eq!(c.len(), a.rows() * width);
    if c.is_empty() {
        return;
    }
    let work_per_row = (a.indices.len() / a.rows() + 1) * width;
    parallel_chunks(c, width, MIN_WORK.div_ceil(work_per_row), |first, c| {
        dispatch!(|s| add_rows(s, a, first, b, c, width))
    });
}

#[inline(always)]
fn add_rows<S: Simd>(s: S, a: Compressed, first: usize, b: &[f32], c: &mut [f32], width: usize) {
    // Band by band, so that the part of `b` in use stays in cache from one row to the next.
    let mut column = 0;
    while column < width {
        let left = width - column;
        let band = if left >= TILE * S::LANES { TILE * S::LANES } else { left.min(S::LANES) };
        for (row, c) in (first..).zip(c.chunks_exact_mut(width)) {
            let c = &mut c[column..column + band];
            if band > S::LANES {
                add_tile::<S, TILE>(s, a, row, &b[column.min(b.len())..], width, c);
            } else if band > 1 {
                add_tile::<S, 1>(s, a, row, &b[column.min(b.len())..], width, c);
            } else {
                c[0] += a
                    .span(row)
                    .map(|at| a.element(at))
                    .map(|(index, value)| value * b[index * width + column])
                    .sum::<f32>();
            }
        }
        column += band;
    }
}

#[inline(always)]
fn add_tile<S: Simd, const VECTORS: usize>(
    s: S,
    a: Compressed,
    row: usize,
    b: &[f32],
    stride: usize,
    c: &mut [f32],
) {
    let band = if VECTORS > 1 { VECTORS * S::LANES } else { c.len() };
    let mut sums = [s.zero(); VECTORS];
    for at in a.span(row) {
        let (index, value) = a.element(at);
        let terms = &b[index * stride..][..band];
        let value = s.splat(value);
        for (vector, sum) in sums.iter_mut().enumerate() {
            *sum = s.load_partial(&terms[vector * S::LANES..]).mul_add(value, *sum);
        }
    }
    for (sum, c) in sums.into_iter().zip(c.chunks_mut(S::LANES)) {
        (s.load_partial(c) + sum).store_partial(c);
    }
}

/// `c += aᵀ · b`, where `b` and `c` have `width` columns.
pub fn add_transposed_product(a: Compressed, b: &[f32], c: &mut [f32], width: usize) {
    assert_eq!(b.len(), a.rows() * width);
    dispatch!(|s| scatter_rows(s, a, b, c, width));
}

#[inline(always)]
fn scatter_rows<S: Simd>(s: S, a: Compressed, b: &[f32], c: &mut [f32], width: usize) {
    let whole = width - width % S::LANES;
    for (row, terms) in b.chunks_exact(width.max(1)).enumerate() {
        for at in a.span(row) {
            let (index, value) = a.element(at);
            let sums = &mut c[index * width..][..width];
            let factor = s.splat(value);
            for (sums, terms) in sums.chunks_exact_mut(S::LANES).zip(terms.chunks_exact(S::LANES)) {
                s.load(terms).mul_add(factor, s.load(sums)).store(sums);
            }
            for (sum, term) in sums[whole..].iter_mut().zip(&terms[whole..]) {
                *sum += value * term;
            }
        }
    }
}

/// Adds to `values` the elements of `a · bᵀ` at the places of `pattern`. Both have `k` columns.
pub fn add_sampled_product(
    pattern: Compressed,
    a: &[f32],
    b: &[f32],
    k: usize,
    values: &mut [f32],
) {
    assert_eq!(values.len(), pattern.indices.len());
    parallel_chunks(values, 1, MIN_WORK / k.max(1), |first, values| {
        dispatch!(|s| add_samples(s, pattern, [a, b], k, first, values));
    });
}

#[inline(always)]
fn add_samples<S: Simd>(
    s: S,
    pattern: Compressed,
    [a, b]: [&[f32]; 2],
    k: usize,
    first: usize,
    values: &mut [f32],
) {
    let mut row = pattern.starts.partition_point(|&start| start as usize <= first) - 1;
    for (at, value) in (first..).zip(values) {
        while pattern.span(row).end <= at {
            row += 1;
        }
        let a = &a[row * k..][..k];
        let b = &b[pattern.indices[at] as usize * k..][..k];
        // Two sums take turns, which halves the chain of dependent additions.
        let mut sum = s.zero();
        let mut other = s.zero();
        for (a, b) in a.chunks(S::LANES).zip(b.chunks(S::LANES)) {
            sum = s.load_partial(a).mul_add(s.load_partial(b), sum);
            std::mem::swap(&mut sum, &mut other);
        }
        *value += (sum + other).sum();
    }
}

#[cfg(test)]
mod tests {
    use doppio_gemm::testing::{Cases, assert_close, for_each_isa};

    use super::*;

    #[test]
    fn products_match_a_loop_over_the_elements() {
        for_each_isa(|| {
            let mut cases = Cases::new(4);
            for width in [0, 1, 2, 9, 64, 65, 150] {
                let rows = cases.size(0..=9);
                let columns = cases.size(1..=9);
                let places: Vec<_> = (0..rows * columns)
                    .filter(|_| cases.flip())
                    .map(|at| (at / columns, at % columns))
                    .collect();
                let starts: Vec<_> = (0..=rows)
                    .map(|row| places.partition_point(|place| place.0 < row) as i32)
                    .collect();
                let indices: Vec<_> = places.iter().map(|place| place.1 as i32).collect();
                let values = cases.values(places.len());
                let by_row = cases.values(rows * width);
                let by_column = cases.values(columns * width);

                let mut expected = [by_row.clone(), by_column.clone(), values.clone()];
                let mut found = expected.clone();
                for (at, &(row, column)) in places.iter().enumerate() {
                    for (i, j) in (0..width).map(|lane| (row * width + lane, column * width + lane))
                    {
                        expected[0][i] += values[at] * by_column[j];
                        expected[1][j] += values[at] * by_row[i];
                        expected[2][at] += by_row[i] * by_column[j];
                    }
                }
                let a = Compressed { starts: &starts, indices: &indices, values: Some(&values) };
                add_product(a, &by_column, &mut found[0], width);
                add_transposed_product(a, &by_row, &mut found[1], width);
                add_sampled_product(a, &by_row, &by_column, width, &mut found[2]);
                assert_close(&found.concat(), &expected.concat(), 1e-4, (rows, columns, width));
            }
        });
    }
}
