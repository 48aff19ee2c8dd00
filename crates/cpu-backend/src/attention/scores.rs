//! The matrix of scores, for a model that has it as an output. The kernel itself never stores it.

use doppio_kernels::attention::Attention;
use doppio_kernels::elementwise::{self, Operand};
use doppio_kernels::gemm::{Epilogue, Matrix, gemm};
use doppio_kernels::softmax::softmax;
use doppio_kernels::with_scratch;
use doppio_signatures::attention::Stage;

/// Writes a row of `keys` scores for each sample, head and query, as they are at `stage`.
pub(super) fn report(attention: &Attention, keys: usize, stage: Stage, scores: &mut [f32]) {
    let [_, heads, queries] = attention.sizes;
    for (index, scores) in scores.chunks_exact_mut(queries * keys).enumerate() {
        let sample = index / heads;
        let head = index % heads;
        let matrix = |operand: usize, rows: usize| {
            let (data, strides) = attention.operands[operand];
            let data = &data[strides.start(sample, head, 0)..];
            Matrix::strided(data, rows, attention.width, strides.position, 1)
        };
        let epilogue = Epilogue { alpha: attention.scale, ..Epilogue::ASSIGN };
        gemm(matrix(0, queries), matrix(1, keys).t(), scores, keys, &epilogue);
        if stage != Stage::Scaled {
            cap(scores, attention.softcap);
        }
        if let Stage::Masked | Stage::Weights = stage {
            for (query, row) in scores.chunks_exact_mut(keys).enumerate() {
                mask(attention, [sample, head, query], stage, row);
            }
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

/// A row ends in its sink while it becomes weights. That takes all of those of a query that sees no key.
fn mask(attention: &Attention, place: [usize; 3], stage: Stage, row: &mut [f32]) {
    let keys = row.len();
    with_scratch(keys + 1, |masked: &mut [f32]| {
        attention.visibility.biases(place, 0..keys, &mut masked[..keys]);
        elementwise::add(&[Operand::Output, Operand::Slice(row)], &mut masked[..keys]);
        if stage == Stage::Weights {
            let sink = attention.sinks.map_or(f32::NEG_INFINITY, |sinks| sinks[place[1]]);
            let is_blind = masked[..keys].iter().all(|&score| score == f32::NEG_INFINITY);
            masked[keys] = if is_blind { 0.0 } else { sink };
            softmax(None, masked, keys + 1);
        }
        row.copy_from_slice(&masked[..keys]);
    });
}
