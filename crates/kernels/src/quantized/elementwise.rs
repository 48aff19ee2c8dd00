//! Conversions, sums and activations.

use doppio_simd::{Floats, Simd, dispatch};
use doppio_threads::{min_task_rows, parallel_chunks, with_scratch};

use super::encoding::{Bytes, Encoding, Target, widen};

/// Sets each byte to the one nearest to its float. NaN gives byte 0.
pub fn quantize(x: &[f32], target: Target, y: &mut [u8]) {
    parallel_chunks(y, 1, min_task_rows(1), |first, y| {
        dispatch!(|s| quantize_with(s, &x[first..][..y.len()], target, y));
    });
}

#[inline(always)]
fn quantize_with<S: Simd>(s: S, x: &[f32], target: Target, y: &mut [u8]) {
    let step = s.splat(target.encoding.scale);
    let zero_point = s.splat(target.zero_point());
    for (x, y) in x.chunks(2 * S::LANES).zip(y.chunks_mut(2 * S::LANES)) {
        let first = s.load_partial(x);
        let second = s.load_partial(&x[x.len().min(S::LANES)..]);
        let levels = [(first / step).round() + zero_point, (second / step).round() + zero_point];
        target.store(s, levels, y);
    }
}

/// Sets each float to what its byte stands for.
pub fn dequantize(x: Bytes, y: &mut [f32]) {
    parallel_chunks(y, 1, min_task_rows(1), |first, y| {
        dispatch!(|_s| {
            for (y, &byte) in y.iter_mut().zip(&x.data[first..]) {
                *y = x.encoding.decode(byte);
            }
        });
    });
}

/// Adds the terms, element by element, in fixed point.
pub fn sum(terms: &[Bytes], target: Target, y: &mut [u8]) {
    let ratio = |term: &Bytes| term.encoding.scale / target.encoding.scale;
    // Factors get as many bits as the sum has room for: 22 if there are two terms.
    let digits = 23 - terms.len().max(2).next_power_of_two().ilog2().min(22).cast_signed();
    let exponent =
        (terms.iter().map(ratio).fold(0.0, f32::max).to_bits() >> 23).cast_signed() - 127;
    let bits = (digits - 1 - exponent).clamp(1, 31);
    with_scratch(terms.len(), |factors: &mut [i32]| {
        for (factor, term) in factors.iter_mut().zip(terms) {
            *factor =
                ((ratio(term) * (1u32 << bits) as f32).round_ties_even() as i32).min(1 << digits);
        }
        parallel_chunks(y, 1, min_task_rows(1), |first, y| {
            dispatch!(|s| sum_with(s, terms, factors, bits, first, target, y));
        });
    });
}

#[inline(always)]
fn sum_with<S: Simd>(
    s: S,
    terms: &[Bytes],
    factors: &[i32],
    bits: i32,
    first: usize,
    target: Target,
    y: &mut [u8],
) {
    let zeros = terms
        .iter()
        .zip(factors)
        .map(|(term, factor)| i32::from(term.encoding.zero_point) * factor);
    let offset = s.splat_i32(-zeros.sum::<i32>());
    for (index, y) in y.chunks_mut(2 * S::LANES).enumerate() {
        let mut sums = [offset; 2];
        for (term, &factor) in terms.iter().zip(factors) {
            let bytes = widen::<S, 2>(s, &term.data[first + index * 2 * S::LANES..]);
            for (sum, bytes) in sums.iter_mut().zip(bytes) {
                *sum = *sum + bytes * s.splat_i32(factor);
            }
        }
        target.store_shifted(s, sums, bits, y);
    }
}

/// Applies a function of real numbers, through a table of its 256 results.
pub fn map(x: Bytes, function: &dyn Fn(f32) -> f32, encoding: Encoding, y: &mut [u8]) {
    let table: [u8; 256] =
        std::array::from_fn(|byte| encoding.encode(function(x.encoding.decode(byte as u8))));
    parallel_chunks(y, 1, min_task_rows(1), |first, y| {
        for (y, &byte) in y.iter_mut().zip(&x.data[first..]) {
            *y = table[usize::from(byte)];
        }
    });
}

/// The softmax of each row of `columns` elements.
pub fn softmax(x: Bytes, columns: usize, encoding: Encoding, y: &mut [u8]) {
    let powers: [f32; 256] = std::array::from_fn(|steps| (steps as f32 * -x.encoding.scale).exp());
    parallel_chunks(y, columns, min_task_rows(4 * columns), |first, y| {
        for (x, y) in x.data[first * columns..].chunks(columns).zip(y.chunks_mut(columns)) {
            let largest = x.iter().copied().max().unwrap_or(0);
            let power = |byte: u8| powers[usize::from(largest - byte)];
            let total = x.iter().map(|&byte| f64::from(power(byte))).sum::<f64>() as f32;
            for (y, &byte) in y.iter_mut().zip(x) {
                *y = encoding.encode(power(byte) / total);
            }
        }
    });
}
