//! Scaled dot-product attention.
//!
//! Threads share the heads. Within a head, a block of queries at a time is multiplied by the keys
//! that any of them sees, and its scores stay in the cache while they are masked, turned into weights
//! and multiplied by the values. Each row of scores ends in a sink, which belongs to no value. It
//! takes all the weight of a query that sees no key.

#[cfg(any(test, feature = "testing"))]
mod cases;
mod visibility;

use std::ops::Range;

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::elementwise::{self, Operand};
use doppio_kernels::gemm::{Epilogue, MIN_TASK_PRODUCTS, Matrix, gemm};
use doppio_kernels::softmax::softmax;
use doppio_kernels::threads::{parallel_chunks_of, with_scratch};
use doppio_signatures::attention::{Attention, Heads, Stage};

use self::visibility::Visibility;
use crate::arguments::{floats, floats_mut};

register_function!(Attention, Cpu, attention);

/// The queries in a block. More would spread the packing of the keys further, but leave the cache.
const BLOCK: usize = 96;

fn attention(keys: &Attention, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let sizes @ [q, k, v] = keys.operands(inputs)?;
    let [y, scores] = floats_mut(outputs)?;
    if y.is_empty() && scores.is_empty() {
        return Ok(());
    }
    let sinks = Attention::optional(inputs, Attention::SINKS).map(BufferArg::data).transpose()?;
    let visibility = Visibility::new(keys, inputs, [q, k])?;
    let call = Call { keys, sizes, operands: floats(inputs)?, visibility, sinks };
    if !q.side_by_side || q.length == 1 || y.is_empty() {
        call.attend(y, scores);
        return Ok(());
    }
    with_scratch(y.len(), |apart| {
        call.attend(apart, scores);
        let result = Heads { width: v.width, ..q };
        for (index, head) in apart.chunks_exact(q.length * v.width).enumerate() {
            for (position, vector) in head.chunks_exact(v.width).enumerate() {
                let start = result.start(index / q.count, index % q.count, position);
                y[start..][..v.width].copy_from_slice(vector);
            }
        }
    });
    Ok(())
}

struct Call<'a> {
    keys: &'a Attention,
    /// Those of `q`, `k` and `v`.
    sizes: [Heads; 3],
    operands: [&'a [f32]; 3],
    visibility: Visibility<'a>,
    sinks: Option<&'a [f32]>,
}

/// Some queries of one head, and the keys that they are scored against.
struct Block {
    sample: usize,
    head: usize,
    queries: Range<usize>,
    keys: Range<usize>,
}

impl Call<'_> {
    /// Writes the results with their heads apart, and the scores unless that slice is empty.
    fn attend(&self, y: &mut [f32], scores: &mut [f32]) {
        let [q, k, v] = self.sizes;
        let score_width = if scores.is_empty() { 0 } else { k.length };
        let head_lens = [q.length * v.width, q.length * score_width];
        let products = (q.length * (q.width + v.width)).saturating_mul(k.length);
        let min_heads = MIN_TASK_PRODUCTS.div_ceil(products.max(1));
        parallel_chunks_of([y, scores], head_lens, min_heads, |first, [mut y, mut scores]| {
            let count = (y.len() + scores.len()) / (head_lens[0] + head_lens[1]);
            for index in first..first + count {
                let sample = index / q.count;
                for start in (0..q.length).step_by(BLOCK) {
                    let queries = start..q.length.min(start + BLOCK);
                    let keys = match score_width {
                        0 => self.visibility.keys_of(sample, queries.clone()),
                        all => 0..all,
                    };
                    let y = y.split_off_mut(..queries.len() * v.width).unwrap_or_default();
                    let scores = scores.split_off_mut(..queries.len() * score_width);
                    let block = Block { sample, head: index % q.count, queries, keys };
                    self.attend_block(&block, y, scores.unwrap_or_default());
                }
            }
        });
    }

    fn attend_block(&self, block: &Block, y: &mut [f32], reported: &mut [f32]) {
        if block.keys.is_empty() {
            return y.fill(0.0);
        }
        let [q, k, v] = self.sizes;
        let rows = block.queries.len();
        let columns = block.keys.len();
        let stride = columns + 1;
        let kv_head = block.head / (q.count / k.count);
        let matrix = |operand: usize, head: usize, positions: &Range<usize>| {
            let sizes = self.sizes[operand];
            let data = &self.operands[operand][sizes.start(block.sample, head, positions.start)..];
            Matrix::strided(data, positions.len(), sizes.width, sizes.stride(), 1)
        };
        let mut report = |stage: Stage, scores: &[f32]| {
            if stage == self.keys.scores {
                let rows = reported.chunks_exact_mut(columns).zip(scores.chunks_exact(stride));
                rows.for_each(|(to, from)| to.copy_from_slice(&from[..columns]));
            }
        };
        with_scratch(rows * stride, |scores: &mut [f32]| {
            let alpha = self.keys.scale.unwrap_or_else(|| (q.width.max(1) as f32).sqrt().recip());
            let queries = matrix(0, block.head, &block.queries);
            let keys = matrix(1, kv_head, &block.keys);
            gemm(queries, keys.t(), scores, stride, &Epilogue { alpha, ..Epilogue::ASSIGN });
            report(Stage::Scaled, scores);
            cap(scores, self.keys.softcap);
            report(Stage::Capped, scores);
            self.mask(block, scores);
            report(Stage::Masked, scores);
            softmax(None, scores, stride);
            report(Stage::Weights, scores);
            if !y.is_empty() {
                let weights = Matrix::strided(scores, rows, columns, stride, 1);
                gemm(weights, matrix(2, kv_head, &block.keys), y, v.width, &Epilogue::ASSIGN);
            }
        });
    }

    /// Hides from each query what it may not see, and sets its sink.
    fn mask(&self, block: &Block, scores: &mut [f32]) {
        let sink = self.sinks.map_or(f32::NEG_INFINITY, |sinks| sinks[block.head]);
        let columns = block.keys.len();
        for (query, row) in block.queries.clone().zip(scores.chunks_exact_mut(columns + 1)) {
            let place = [block.sample, block.head, query];
            self.visibility.apply(place, block.keys.clone(), &mut row[..columns]);
            let sees_nothing = row[..columns].iter().all(|&score| score == f32::NEG_INFINITY);
            row[columns] = if sees_nothing { 0.0 } else { sink };
        }
    }
}

fn cap(scores: &mut [f32], limit: f32) {
    if limit > 0.0 {
        elementwise::scale(&[Operand::Output], scores, limit.recip());
        elementwise::tanh(&[Operand::Output], scores);
        elementwise::scale(&[Operand::Output], scores, limit);
    }
}
