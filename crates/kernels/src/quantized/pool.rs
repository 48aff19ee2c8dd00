//! The maximum or mean of each window.

use doppio_simd::{Floats, Ints, Simd, dispatch};
use doppio_threads::{min_task_rows, parallel_chunks};

use super::encoding::{Bytes, Target, widen};
use super::taps::Taps;
use crate::pool::{Pool2d, Reduction};

/// Pools each channel of `x`.
pub fn pool(pool: &Pool2d, reduction: Reduction, x: Bytes, target: Target, y: &mut [u8]) {
    let [height, width] = pool.window.kernel;
    let work = pool.channels.saturating_mul(height).saturating_mul(width);
    let picks_bytes = matches!(reduction, Reduction::Max) && x.encoding == target.encoding;
    parallel_chunks(y, pool.channels, min_task_rows(work), |first, y| {
        if picks_bytes {
            largest_bytes(pool, x.data, first, target.lowest(), y);
        } else {
            dispatch!(|s| pool_with(s, pool, reduction, x, first, target, y));
        }
    });
}

/// The maximum, where the input and the output have one encoding.
fn largest_bytes(pool: &Pool2d, x: &[u8], first: usize, lowest: u8, y: &mut [u8]) {
    let Pool2d { input, channels, window, .. } = *pool;
    let output = window.output(input);
    for (pixel, y) in (first..).zip(y.chunks_mut(channels)) {
        y.fill(lowest);
        Taps::of(&window, [input, output], pixel).for_each(|source, _| {
            let tap = &x[source * channels..];
            y.iter_mut().zip(tap).for_each(|(largest, &byte)| *largest = byte.max(*largest));
        });
    }
}

#[inline(always)]
fn pool_with<S: Simd>(
    s: S,
    pool: &Pool2d,
    reduction: Reduction,
    x: Bytes,
    first: usize,
    target: Target,
    y: &mut [u8],
) {
    let Pool2d { input, channels, window, .. } = *pool;
    let output = window.output(input);
    let is_max = matches!(reduction, Reduction::Max);
    let zero_point = s.splat_i32(x.encoding.zero_point.into());
    for (pixel, y) in (first..).zip(y.chunks_mut(channels)) {
        let taps = Taps::of(&window, [input, output], pixel);
        let count = match reduction {
            Reduction::Max => 1,
            Reduction::Average { count_padding: true } => window.kernel[0] * window.kernel[1],
            Reduction::Average { count_padding: false } => taps.count().max(1),
        };
        let factor = s.splat(x.encoding.scale / (target.encoding.scale * count as f32));
        for start in (0..channels).step_by(2 * S::LANES) {
            let mut levels = [s.splat(if is_max { f32::NEG_INFINITY } else { 0.0 }); 2];
            taps.for_each(
                #[inline(always)]
                |source, _| {
                    let from = source * channels + start;
                    for (level, bytes) in levels.iter_mut().zip(widen::<S, 2>(s, &x.data[from..])) {
                        let steps = (bytes - zero_point).to_f32();
                        *level = if is_max { level.max(steps) } else { *level + steps };
                    }
                },
            );
            for level in &mut levels {
                *level = level.mul_add(factor, s.splat(target.zero_point()));
            }
            target.store(s, levels, &mut y[start..]);
        }
    }
}
