//! From floats to bytes.

use doppio_gemm::rescaled::Rounding;
use doppio_simd::{Floats, Simd, dispatch};
use doppio_threads::{min_task_rows, parallel_chunks, with_scratch};

/// Rounds each `x / scale` to a code, on this thread.
pub fn quantize(x: &[f32], scale: f32, rounding: Rounding, y: &mut [u8]) {
    assert_eq!(x.len(), y.len());
    dispatch!(|s| quantize_with(s, x, scale, rounding, y));
}

#[inline(always)]
fn quantize_with<S: Simd>(s: S, x: &[f32], scale: f32, rounding: Rounding, y: &mut [u8]) {
    let scale = s.splat(scale);
    let width = 2 * S::LANES;
    for (x, y) in x.chunks_exact(width).zip(y.chunks_exact_mut(width)) {
        let steps = [s.load(x) / scale, s.load(&x[S::LANES..]) / scale];
        y.copy_from_slice(&rounding.codes(s, steps)[..width]);
    }
    let whole = x.len() / width * width;
    for (x, y) in x[whole..].chunks(S::LANES).zip(y[whole..].chunks_mut(S::LANES)) {
        y.copy_from_slice(&rounding.codes(s, [s.load_partial(x) / scale; 2])[..x.len()]);
    }
}

/// The least and the greatest of zero and all of `x` that is not NaN.
pub fn extremes(x: &[f32]) -> [f32; 2] {
    const PIECE: usize = 1 << 12;
    with_scratch(x.len().div_ceil(PIECE), |found: &mut [[f32; 2]]| {
        parallel_chunks(found, 1, min_task_rows(PIECE), |first, found| {
            for (found, piece) in found.iter_mut().zip(x[first * PIECE..].chunks(PIECE)) {
                *found = dispatch!(|s| extremes_with(s, piece));
            }
        });
        found.iter().fold([0.0f32; 2], |[low, high], found| [low.min(found[0]), high.max(found[1])])
    })
}

#[inline(always)]
fn extremes_with<S: Simd>(s: S, x: &[f32]) -> [f32; 2] {
    let mut low = s.zero();
    let mut high = s.zero();
    for x in x.chunks(S::LANES) {
        let x = s.load_partial(x);
        low = x.min(low);
        high = x.max(high);
    }
    [-(-low).max_lane(), high.max_lane()]
}
