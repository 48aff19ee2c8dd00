//! Attention for many queries, each of which has a lane of its own.
//!
//! A block of queries is transposed once. Its scores are then `k qᵀ`, with a row for each key, and its
//! results `vᵀ p`, with a row for each element of a value. Both products only broadcast elements of the
//! keys or the values, so neither is packed, and the softmax needs no sum across a vector.

use std::ops::Range;

use doppio_gemm::MIN_TASK_PRODUCTS;
use doppio_gemm::transpose::transpose_strided;
use doppio_simd::{Floats, InstructionSet, Isa, Simd, dispatch, prefetch_rows};
use doppio_threads::{free_threads, parallel_for, piece, share, with_scratch};

use super::{Attention, KEYS, QUERIES, Results, VALUES};
use crate::conv::volume;
use crate::elementwise::math::exp_of_negative;

/// The rows of a tile. The width of nearly every head is a multiple of it.
const ROWS: usize = 4;

/// The keys whose scores stay in the first-level cache between the two products.
const KEY_BLOCK: usize = 24 * ROWS;

/// A bias below the first leaves a weight of exactly zero, if its query has one above the second.
const HIDDEN: f32 = -1e30;
const SEEN: f32 = -1e29;

/// Tasks differ in their number of keys, so each thread gets several.
const TASKS_PER_THREAD: usize = 4;

pub(super) fn compute(attention: &Attention, results: &Results) {
    let [samples, heads, queries] = attention.sizes;
    let set = Isa::current().set();
    let vectors = if set == InstructionSet::Avx2 { 3 } else { 4 };
    let blocks = queries.div_ceil(vectors * set.lanes());
    let keys = attention.visibility.keys_of(0, 0..queries).len();
    let products =
        volume(&[samples, heads, queries, keys, attention.width + attention.value_width]);
    let tasks = (products / MIN_TASK_PRODUCTS).clamp(1, TASKS_PER_THREAD * free_threads());
    // The heads of a task share the work on its biases, so they are cut as little as possible.
    let head_parts = tasks.div_ceil(samples * blocks).min(heads);
    let task = |index: usize| {
        let heads = share(heads, head_parts, index % head_parts);
        let queries = piece(&(0..queries), set.lanes(), blocks, index / head_parts % blocks);
        let lanes = queries.len().next_multiple_of(set.lanes());
        let block = Block { attention, sample: index / head_parts / blocks, queries, lanes };
        // SAFETY: each task has its own heads of its own queries.
        unsafe { block.attend(heads, results) };
    };
    match samples * blocks * head_parts {
        parts if tasks == 1 => (0..parts).for_each(task),
        parts => parallel_for(parts, task),
    }
}

/// Some queries of one sample.
struct Block<'a> {
    attention: &'a Attention<'a>,
    sample: usize,
    queries: Range<usize>,
    /// The width of each of its transposed matrices.
    lanes: usize,
}

/// The working memory for one head of a block.
struct Matrices<'a> {
    /// A row for each element of a query.
    queries: &'a [f32],
    /// A row for each key, or none.
    biases: &'a [f32],
    /// A row for each key of a block.
    scores: &'a mut [f32],
    /// A row for each element of a value.
    results: &'a mut [f32],
}

impl Block<'_> {
    /// # Safety
    /// No other thread has these heads of the queries.
    unsafe fn attend(&self, heads: Range<usize>, results: &Results) {
        let Attention { width, value_width, visibility, .. } = *self.attention;
        let lanes = self.lanes;
        let in_reach = visibility.keys_of(self.sample, self.queries.clone());
        let bias_rows = if visibility.is_plain() { 0 } else { in_reach.len() };
        let rows = [width, bias_rows, KEY_BLOCK, value_width.next_multiple_of(ROWS), value_width];
        with_scratch(rows.iter().sum::<usize>() * lanes, |mut scratch: &mut [f32]| {
            let [queries, biases, scores, transposed, upright] =
                rows.map(|rows| scratch.split_off_mut(..rows * lanes).expect("it holds them all"));
            let count = self.queries.len();
            if count < lanes {
                queries.fill(0.0);
                biases.fill(0.0);
            }
            let mut keys = in_reach.clone();
            for head in heads.clone() {
                if bias_rows > 0 && (head == heads.start || visibility.varies_by_head()) {
                    keys = self.prepare_biases(head, in_reach.clone(), biases);
                }
                let (rows, stride) =
                    self.attention.rows(QUERIES, [self.sample, head], &self.queries);
                transpose_strided(rows, stride, count, width, queries, lanes);
                let to = Matrices { queries, biases, scores, results: transposed };
                let keys = keys.clone();
                match lanes / Isa::current().set().lanes() {
                    1 => dispatch!(|s| self.attend_head::<_, 1>(s, head, keys, to)),
                    2 => dispatch!(|s| self.attend_head::<_, 2>(s, head, keys, to)),
                    3 => dispatch!(|s| self.attend_head::<_, 3>(s, head, keys, to)),
                    _ => dispatch!(|s| self.attend_head::<_, 4>(s, head, keys, to)),
                }
                transpose_strided(transposed, lanes, value_width, count, upright, value_width);
                for (query, vector) in self.queries.clone().zip(upright.chunks_exact(value_width)) {
                    // SAFETY: the caller vouches for the place.
                    unsafe { results.vector([self.sample, head, query]) }.copy_from_slice(vector);
                }
            }
        });
    }

    /// Returns the keys from the first that has any weight to the last, and writes their biases.
    fn prepare_biases(&self, head: usize, keys: Range<usize>, biases: &mut [f32]) -> Range<usize> {
        with_scratch(self.queries.len() * keys.len(), |rows: &mut [f32]| {
            let mut first = keys.len();
            let mut end = 0;
            for (query, row) in self.queries.clone().zip(rows.chunks_exact_mut(keys.len())) {
                self.attention.visibility.biases([self.sample, head, query], keys.clone(), row);
                let limit =
                    if row.iter().any(|&bias| bias > SEEN) { HIDDEN } else { f32::NEG_INFINITY };
                let counts = |bias: &f32| *bias > limit || bias.is_nan();
                first = row[..first].iter().position(counts).unwrap_or(first);
                end += row[end..].iter().rposition(counts).map_or(0, |last| last + 1);
            }
            let first = first.min(end);
            let count = self.queries.len();
            transpose_strided(&rows[first..], keys.len(), count, end - first, biases, self.lanes);
            keys.start + first..keys.start + end
        })
    }

    #[inline(always)]
    fn attend_head<S: Simd, const V: usize>(
        &self,
        s: S,
        head: usize,
        keys: Range<usize>,
        to: Matrices,
    ) {
        let attention = self.attention;
        let lanes = V * S::LANES;
        let [largest, sum] = attention.starting_state(head);
        let mut softmax =
            Softmax::<S, V> { largest: [s.splat(largest); V], sums: [s.splat(sum); V] };
        to.results.fill(0.0);
        for first in keys.clone().step_by(KEY_BLOCK) {
            let block = first..keys.end.min(first + KEY_BLOCK);
            let (key_rows, key_stride) = attention.rows(KEYS, [self.sample, head], &block);
            let (values, value_stride) = attention.rows(VALUES, [self.sample, head], &block);

            let tiles = to.scores.chunks_exact_mut(ROWS * lanes);
            for (key, scores) in (0..block.len()).step_by(ROWS).zip(tiles) {
                prefetch_tile(key_rows, [key + 2 * ROWS, key_stride, attention.width]);
                prefetch_tile(values, [key, value_stride, attention.value_width]);
                let starts = row_starts(key, block.len(), key_stride);
                let keys = Strip { data: key_rows, starts, step: 1 };
                multiply::<S, V>(s, keys, to.queries, None, scores);
            }

            let scores = &mut to.scores[..block.len() * lanes];
            let biases = to.biases.get((first - keys.start) * lanes..).unwrap_or_default();
            let factors = softmax.weigh(s, attention, scores, biases);

            for (index, results) in to.results.chunks_exact_mut(ROWS * lanes).enumerate() {
                let starts = row_starts(index * ROWS, attention.value_width, 1);
                let values = Strip { data: values, starts, step: value_stride };
                multiply::<S, V>(s, values, scores, Some(&factors), results);
            }
        }
        for (vector, sums) in softmax.sums.into_iter().enumerate() {
            let divisors = [sums, s.splat(1.0) / sums];
            for row in to.results.chunks_exact_mut(lanes) {
                let results = &mut row[vector * S::LANES..];
                attention.normalized(s, s.load(results), divisors).store(results);
            }
        }
    }
}

/// For each query, the largest score so far, and the sum of the powers of all scores less that.
struct Softmax<S: Simd, const V: usize> {
    largest: [S::F32; V],
    sums: [S::F32; V],
}

impl<S: Simd, const V: usize> Softmax<S, V> {
    /// Turns products into powers, and returns the factors that bring the earlier ones to their scale.
    #[inline(always)]
    fn weigh(
        &mut self,
        s: S,
        attention: &Attention,
        scores: &mut [f32],
        biases: &[f32],
    ) -> [S::F32; V] {
        let lanes = V * S::LANES;
        let mut factors = self.largest;
        let mut biases = biases.chunks_exact(lanes);
        for row in scores.chunks_exact_mut(lanes) {
            let biases = biases.next();
            for vector in 0..V {
                let row = &mut row[vector * S::LANES..];
                let mut scores = attention.scores(s, s.load(row));
                if let Some(biases) = biases {
                    scores = scores + s.load(&biases[vector * S::LANES..]);
                }
                self.largest[vector] = scores.max(self.largest[vector]);
                scores.store(row);
            }
        }
        for (vector, factor) in factors.iter_mut().enumerate() {
            *factor = exp_of_negative(s, *factor - self.largest[vector]);
            self.sums[vector] = self.sums[vector] * *factor;
        }
        for row in scores.chunks_exact_mut(lanes) {
            for vector in 0..V {
                let row = &mut row[vector * S::LANES..];
                let powers = exp_of_negative(s, s.load(row) - self.largest[vector]);
                self.sums[vector] = self.sums[vector] + powers;
                powers.store(row);
            }
        }
        factors
    }
}

/// Some rows of a left operand, whose elements lie `step` apart.
#[derive(Clone, Copy)]
struct Strip<'a> {
    data: &'a [f32],
    starts: [usize; ROWS],
    step: usize,
}

/// Where the rows of a tile start. Past the last of `count`, that one is repeated.
#[inline(always)]
fn row_starts(first: usize, count: usize, stride: usize) -> [usize; ROWS] {
    std::array::from_fn(|row| (first + row).min(count - 1) * stride)
}

#[inline(always)]
fn prefetch_tile(rows: &[f32], [first, stride, width]: [usize; 3]) {
    prefetch_rows(rows.as_ptr().wrapping_add(first * stride), stride, [ROWS, width]);
}

/// Sets `tile` to the product of `a` and `b`, plus its old value times any `factors`.
///
/// As a function of its own, it has all the registers for its sums.
#[inline(never)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
fn multiply<S: Simd, const V: usize>(
    s: S,
    a: Strip,
    b: &[f32],
    factors: Option<&[S::F32; V]>,
    tile: &mut [f32],
) {
    let lanes = V * S::LANES;
    let k = b.len() / lanes;
    assert!(k == 0 || a.starts.iter().all(|start| start + (k - 1) * a.step < a.data.len()));
    assert!(tile.len() == ROWS * lanes);
    let tile = tile.as_mut_ptr();
    let place = move |row: usize, vector: usize| tile.wrapping_add(row * lanes + vector * S::LANES);
    s.vectorize(
        #[inline(always)]
        // SAFETY: all three matrices were just measured.
        move || unsafe {
            let mut sums = [[s.zero(); V]; ROWS];
            if let Some(factors) = factors {
                for row in 0..ROWS {
                    for vector in 0..V {
                        sums[row][vector] = factors[vector] * s.read(place(row, vector));
                    }
                }
            }
            let mut column = a.data.as_ptr();
            for index in 0..k {
                for row in 0..ROWS {
                    let a = s.splat(*column.add(a.starts[row]));
                    for vector in 0..V {
                        let b = s.read(b.as_ptr().add(index * lanes + vector * S::LANES));
                        sums[row][vector] = a.mul_add(b, sums[row][vector]);
                    }
                }
                column = column.wrapping_add(a.step);
            }
            for row in 0..ROWS {
                for vector in 0..V {
                    sums[row][vector].write(place(row, vector));
                }
            }
        },
    );
}
