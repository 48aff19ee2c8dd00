//! Attention for a few queries, which is bound by reading the keys and the values.
//!
//! The keys are cut into pieces of a fixed length, which threads share however few heads there are.
//! All the queries of all the heads that share a piece visit it while it is in the cache. The pieces'
//! partial results are then merged. This is known as flash-decoding.

use std::ops::Range;

use doppio_gemm::MIN_TASK_PRODUCTS;
use doppio_simd::{Floats, Simd, dispatch, for_vectors};
use doppio_threads::{parallel_chunks, with_scratch};

use super::{Attention, KEYS, QUERIES, Results, VALUES};
use crate::elementwise::math::exp_of_negative;

const PIECE: usize = 64;

/// A partial result is its largest score, the sum of its powers, and then its weighted values.
const HEADER: usize = 2;

/// A multiply-add that waits for memory takes as long as this many of a large product.
const COST: usize = 4;

pub(super) fn compute(attention: &Attention, results: &Results) {
    let [samples, heads, queries] = attention.sizes;
    let keys_of = |sample| attention.visibility.keys_of(sample, 0..queries);
    let pieces =
        (0..samples).map(|sample| keys_of(sample).len().div_ceil(PIECE)).fold(1, usize::max);
    let group = attention.operands[KEYS].1.group;
    let groups = heads / group;
    let part_len = HEADER + attention.value_width;
    let task_len = group * queries * part_len;
    let products = group * queries * PIECE * (attention.width + attention.value_width);
    with_scratch(samples * groups * pieces * task_len, |parts: &mut [f32]| {
        parallel_chunks(
            parts,
            task_len,
            MIN_TASK_PRODUCTS.div_ceil(COST * products),
            |first, parts| {
                for (task, parts) in (first..).zip(parts.chunks_exact_mut(task_len)) {
                    let sample = task / pieces / groups;
                    let all = keys_of(sample);
                    let start = all.start + task % pieces * PIECE;
                    let keys = start..all.end.min(start + PIECE);
                    for (row, part) in parts.chunks_exact_mut(part_len).enumerate() {
                        let place =
                            [sample, task / pieces % groups * group + row / queries, row % queries];
                        dispatch!(|s| attend(s, attention, place, &keys, part));
                    }
                }
            },
        );
        for (index, parts) in parts.chunks_exact(pieces * task_len).enumerate() {
            for row in 0..group * queries {
                let head = index % groups * group + row / queries;
                // SAFETY: the place lies in the result, and the tasks have ended.
                let y = unsafe { results.vector([index / groups, head, row % queries]) };
                let parts = parts[row * part_len..].chunks(task_len);
                dispatch!(|s| merge(s, attention, head, parts, y));
            }
        }
    });
}

#[inline(always)]
fn attend<S: Simd>(
    s: S,
    attention: &Attention,
    place: [usize; 3],
    keys: &Range<usize>,
    part: &mut [f32],
) {
    let (header, y) = part.split_at_mut(HEADER);
    if keys.is_empty() {
        y.fill(0.0);
        return header.copy_from_slice(&[f32::MIN, 0.0]);
    }
    let [sample, head, query] = place;
    let count = keys.len();
    let (query, _) = attention.rows(QUERIES, [sample, head], &(query..query + 1));
    let mut scores = [0.0; PIECE];
    multiply_keys(s, query, attention.rows(KEYS, [sample, head], keys), count, &mut scores);

    let mut biases = [f32::NEG_INFINITY; PIECE];
    attention.visibility.biases(place, keys.clone(), &mut biases[..count]);
    let padded = count.next_multiple_of(S::LANES);
    let mut largest = s.splat(f32::MIN);
    for_vectors!(s, padded, |at| {
        let biased = attention.scores(s, at.load(&scores)) + at.load(&biases);
        largest = biased.max(largest);
        at.store(biased, &mut scores);
    });
    let largest = largest.max_lane();
    let mut sums = s.zero();
    for_vectors!(s, padded, |at| {
        let powers = exp_of_negative(s, at.load(&scores) - s.splat(largest));
        sums = sums + powers;
        at.store(powers, &mut scores);
    });
    header.copy_from_slice(&[largest, sums.sum()]);
    weigh_values(s, &scores[..count], attention.rows(VALUES, [sample, head], keys), y);
}

/// Four keys go together, and share the sum across a vector.
#[inline(always)]
fn multiply_keys<S: Simd>(
    s: S,
    query: &[f32],
    (keys, stride): (&[f32], usize),
    count: usize,
    scores: &mut [f32],
) {
    for (index, scores) in scores[..count].chunks_mut(4).enumerate() {
        let rows: [&[f32]; 4] = std::array::from_fn(|row| {
            &keys[(4 * index + row).min(count - 1) * stride..][..query.len()]
        });
        let mut sums = [s.zero(); 4];
        for_vectors!(s, query.len(), |at| for (sum, row) in sums.iter_mut().zip(rows) {
            *sum = at.load(query).mul_add(at.load(row), *sum);
        });
        let sums = s.sum_each(sums).to_array();
        match scores.first_chunk_mut::<4>() {
            Some(scores) => scores.copy_from_slice(&sums[..4]),
            None => scores.copy_from_slice(&sums[..scores.len()]),
        }
    }
}

#[inline(always)]
fn weigh_values<S: Simd>(s: S, weights: &[f32], (values, stride): (&[f32], usize), y: &mut [f32]) {
    /// Enough sums to hide the latency of each.
    const VECTORS: usize = 4;
    let mut first = 0;
    for y in y.chunks_mut(VECTORS * S::LANES) {
        let mut sums = [s.zero(); VECTORS];
        macro_rules! add_values {
            ($width:expr) => {
                for (key, &weight) in weights.iter().enumerate() {
                    let value = &values[key * stride + first..][..$width];
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        let elements = s.load_partial(&value[$width.min(vector * S::LANES)..]);
                        *sum = elements.mul_add(s.splat(weight), *sum);
                    }
                }
            };
        }
        if y.len() == VECTORS * S::LANES {
            add_values!(VECTORS * S::LANES);
        } else {
            add_values!(y.len());
        }
        first += y.len();
        for (y, sum) in y.chunks_mut(S::LANES).zip(sums) {
            sum.store_partial(y);
        }
    }
}

#[inline(always)]
fn merge<S: Simd>(
    s: S,
    attention: &Attention,
    head: usize,
    parts: std::slice::Chunks<f32>,
    y: &mut [f32],
) {
    let [sink, sink_power] = attention.starting_state(head);
    let largest = s.splat(parts.clone().fold(sink, |largest, part| largest.max(part[0])));
    let mut sum = s.splat(sink_power) * exp_of_negative(s, s.splat(sink) - largest);
    y.fill(0.0);
    for part in parts {
        let factor = exp_of_negative(s, s.splat(part[0]) - largest);
        sum = s.splat(part[1]).mul_add(factor, sum);
        for_vectors!(s, y.len(), |at| at
            .store(at.load(&part[HEADER..]).mul_add(factor, at.load(y)), y));
    }
    let divisors = [sum, s.splat(1.0) / sum];
    for_vectors!(s, y.len(), |at| at.store(attention.normalized(s, at.load(y), divisors), y));
}
