//! Sums of rows by segment, which other frameworks call an embedding bag.
//!
//! Up to eight vectors of columns stay in registers for a whole segment. The rows lie at random in a
//! table that dwarfs the caches, so the loop prefetches the row that it will need ten lookups later.

use std::ops::Range;

use doppio_simd::cache::LINE_BYTES;
use doppio_simd::{Floats, Ints, MAX_LANES, Simd, dispatch, for_vectors, prefetch};
use doppio_threads::{min_task_rows, parallel_chunks};
use half::f16;

use super::quantize::scale_and_offset;
use super::table::{Indices, RowFormat, Table, prefetch_row};

/// How many lookups ahead a row is asked for: enough to cover the latency of memory.
pub(super) const LOOKAHEAD: usize = 10;

/// Lookups in a table, grouped into segments.
#[derive(Clone, Copy, Debug)]
pub struct Lookup<'a> {
    /// Values in a row.
    pub width: usize,
    /// The row of each lookup. Without them, the rows are taken in order.
    pub indices: Option<Indices<'a>>,
    /// The factor of each lookup. Without them, it is one.
    pub weights: Option<&'a [f32]>,
    /// The first lookup of each segment, and then the number of lookups.
    pub starts: &'a [usize],
    /// Whether each sum is divided by its number of lookups.
    pub mean: bool,
}

impl Lookup<'_> {
    /// Writes a row for each segment: the sum of its rows of `table`.
    pub fn sum(&self, table: Table, sums: &mut [f32]) {
        self.share_segments(sums, |first, sums| match table {
            Table::F32(table) => dispatch!(|s| self.sum_segments(s, table, first, sums)),
            Table::F16(table) => dispatch!(|s| self.sum_segments(s, table, first, sums)),
            Table::Quantized(table) => dispatch!(|s| self.sum_segments(s, table, first, sums)),
            Table::Packed(table) => table.sum_segments(self, first, sums),
        });
    }

    /// Writes a row for each segment: the largest of each column over its rows of `table`, or zero
    /// if it has none. A NaN wins, and weights are ignored.
    pub fn max(&self, table: &[f32], maxima: &mut [f32]) {
        let width = self.width;
        self.share_segments(maxima, |first, maxima| {
            dispatch!(|s| for (segment, to) in (first..).zip(maxima.chunks_exact_mut(width)) {
                let positions = self.positions(segment);
                to.fill(if positions.is_empty() { 0.0 } else { f32::NEG_INFINITY });
                for position in positions {
                    prefetch_row(table, self.row(position + LOOKAHEAD), width);
                    let row = &table[self.row(position) * width..][..width];
                    for_vectors!(s, width, |at| at.store(at.load(to).maximum(at.load(row)), to));
                }
            })
        });
    }

    /// Calls `task` with runs of rows of `results`, and the segment of each run's first row.
    fn share_segments(&self, results: &mut [f32], task: impl Fn(usize, &mut [f32]) + Sync) {
        let segments = self.starts.len() - 1;
        assert_eq!(results.len(), segments * self.width, "wrong length for the results");
        let typical = self.starts[segments].div_ceil(segments.max(1));
        // A row comes from memory, and so costs more than its elements.
        let min_segments = min_task_rows(typical.saturating_mul(self.width + 32));
        parallel_chunks(results, self.width, min_segments, task);
    }

    /// The reverse of [`Self::sum`]: writes a row for each lookup, which is its segment's row of
    /// `gradient` times what the lookup counts for.
    pub fn spread(&self, gradient: &[f32], rows: &mut [f32]) {
        parallel_chunks(rows, self.width, min_task_rows(self.width), |first, rows| {
            let mut segment = self.starts.partition_point(|&start| start <= first) - 1;
            for (position, row) in (first..).zip(rows.chunks_exact_mut(self.width)) {
                while self.starts[segment + 1] <= position {
                    segment += 1;
                }
                let factor = self.weight(position) * self.scale(segment);
                for (to, from) in row.iter_mut().zip(&gradient[segment * self.width..]) {
                    *to = factor * from;
                }
            }
        });
    }

    /// The lookups of a segment.
    #[inline(always)]
    pub fn positions(&self, segment: usize) -> Range<usize> {
        self.starts[segment]..self.starts[segment + 1]
    }

    /// The row of a lookup. Past the last lookup it is arbitrary.
    #[inline(always)]
    pub fn row(&self, position: usize) -> usize {
        self.indices.and_then(|indices| indices.get(position)).unwrap_or(position)
    }

    /// The factor of a lookup.
    #[inline(always)]
    pub fn weight(&self, position: usize) -> f32 {
        self.weights.map_or(1.0, |weights| weights[position])
    }

    /// The factor of a segment's sum.
    #[inline(always)]
    pub fn scale(&self, segment: usize) -> f32 {
        if self.mean { (self.positions(segment).len().max(1) as f32).recip() } else { 1.0 }
    }

    #[inline(always)]
    fn sum_segments<S: Simd, T: Stored>(&self, s: S, table: &[T], first: usize, sums: &mut [f32]) {
        for position in self.starts[first]..self.starts[first] + LOOKAHEAD {
            prefetch_row(table, self.row(position), self.width + T::TRAILER);
        }
        for (segment, sums) in (first..).zip(sums.chunks_exact_mut(self.width)) {
            let mut column = 0;
            while column < self.width {
                let sums = &mut sums[column..];
                column += match sums.len() / S::LANES {
                    8.. => self.sum_columns::<S, T, 8>(
                        s,
                        table,
                        segment,
                        column,
                        &mut sums[..8 * S::LANES],
                    ),
                    4.. => self.sum_columns::<S, T, 4>(
                        s,
                        table,
                        segment,
                        column,
                        &mut sums[..4 * S::LANES],
                    ),
                    2.. => self.sum_columns::<S, T, 2>(
                        s,
                        table,
                        segment,
                        column,
                        &mut sums[..2 * S::LANES],
                    ),
                    _ => self.sum_columns::<S, T, 1>(s, table, segment, column, sums),
                };
            }
        }
    }

    /// Sums up to `V` vectors of columns over a segment, and returns how many columns that is.
    #[inline(always)]
    fn sum_columns<S: Simd, T: Stored, const V: usize>(
        &self,
        s: S,
        table: &[T],
        segment: usize,
        column: usize,
        to: &mut [f32],
    ) -> usize {
        let row_len = self.width + T::TRAILER;
        let count = to.len().min(V * S::LANES);
        let mut sums = [s.zero(); V];
        let mut offsets = 0.0;
        for position in self.positions(segment) {
            let upcoming =
                table.as_ptr().wrapping_add(self.row(position + LOOKAHEAD).wrapping_mul(row_len));
            // A constant count unrolls; the same prefetches from a loop are much slower.
            for line in 0..(V * S::LANES * size_of::<T>()).div_ceil(LINE_BYTES) {
                prefetch(upcoming.wrapping_add(column).wrapping_byte_add(line * LINE_BYTES));
            }
            if !(row_len * size_of::<T>()).is_multiple_of(LINE_BYTES) {
                prefetch(upcoming.wrapping_add(column + count + T::TRAILER - 1));
            }
            let row = &table[self.row(position) * row_len..][..row_len];
            let mut weight = self.weight(position);
            if let Some([scale, offset]) = T::scale_and_offset(row) {
                offsets += weight * offset;
                weight *= scale;
            }
            let values = &row[column..][..count];
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum = T::load(s, &values[vector * S::LANES..]).mul_add(s.splat(weight), *sum);
            }
        }
        for (vector, &sum) in sums.iter().enumerate() {
            let sum = (sum + s.splat(offsets)) * s.splat(self.scale(segment));
            sum.store_partial(&mut to[vector * S::LANES..]);
        }
        count
    }
}

/// An element of a table.
trait Stored: Copy {
    /// Elements of a row after its values.
    const TRAILER: usize = 0;

    /// Loads up to a vector, followed by zeros.
    fn load<S: Simd>(s: S, from: &[Self]) -> S::F32;

    #[inline(always)]
    fn scale_and_offset(_row: &[Self]) -> Option<[f32; 2]> {
        None
    }
}

impl Stored for f32 {
    #[inline(always)]
    fn load<S: Simd>(s: S, from: &[Self]) -> S::F32 {
        s.load_partial(from)
    }
}

impl Stored for f16 {
    #[inline(always)]
    fn load<S: Simd>(s: S, from: &[Self]) -> S::F32 {
        if from.len() >= S::LANES { s.load_f16(from) } else { s.load_f16(&padded(from)) }
    }
}

impl Stored for u8 {
    const TRAILER: usize = RowFormat::BYTES.row_len(0);

    #[inline(always)]
    fn load<S: Simd>(s: S, from: &[Self]) -> S::F32 {
        if from.len() >= S::LANES { s.load_u8(from) } else { s.load_u8(&padded(from)) }.to_f32()
    }

    #[inline(always)]
    fn scale_and_offset(row: &[Self]) -> Option<[f32; 2]> {
        Some(scale_and_offset(row))
    }
}

pub(super) fn padded<T: Copy + Default>(values: &[T]) -> [T; MAX_LANES] {
    std::array::from_fn(|lane| values.get(lane).copied().unwrap_or_default())
}
