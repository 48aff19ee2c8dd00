//! The gradients of a convolution of each NHWC channel by itself. Weights are taps by channels.

use std::ops::Range;

use super::Sizes;
use super::patches::{Strip, for_each_strip};
use crate::simd::{Floats, Simd};

/// Adds what the output `pixels` contribute to the gradient of the weights.
#[inline(always)]
pub(super) fn add_filter_gradient<S: Simd>(
    s: S,
    sizes: &Sizes,
    [x, dy]: [&[f32]; 2],
    pixels: Range<usize>,
    sums: &mut [f32],
) {
    let (channels, stride) = (sizes.conv.in_channels, sizes.conv.window.stride[1]);
    for_each_strip(
        sizes,
        pixels,
        0..usize::MAX,
        1,
        #[inline(always)]
        |Strip { outputs, input, taps }| {
            let sums = &mut sums[taps.start * channels..][..channels];
            for (index, output) in outputs.enumerate() {
                let x = &x[(input + index * stride) * channels..];
                add_products(s, x, &dy[output * channels..], sums);
            }
        },
    );
}

/// Adds what the output `pixels` contribute to `dx`, which holds just the input `lines`.
#[inline(always)]
pub(super) fn add_input_gradient<S: Simd>(
    s: S,
    sizes: &Sizes,
    [weights, dy]: [&[f32]; 2],
    pixels: Range<usize>,
    lines: Range<usize>,
    dx: &mut [f32],
) {
    let (channels, stride) = (sizes.conv.in_channels, sizes.conv.window.stride[1]);
    let first_input = lines.start * sizes.conv.input[1];
    for_each_strip(
        sizes,
        pixels,
        lines,
        1,
        #[inline(always)]
        |Strip { outputs, input, taps }| {
            let weights = &weights[taps.start * channels..];
            for (index, output) in outputs.enumerate() {
                let dx = &mut dx[(input - first_input + index * stride) * channels..][..channels];
                add_products(s, weights, &dy[output * channels..], dx);
            }
        },
    );
}

#[inline(always)]
fn add_products<S: Simd>(s: S, a: &[f32], b: &[f32], sums: &mut [f32]) {
    let whole = sums.len() / S::LANES * S::LANES;
    let factors = a[..whole].chunks_exact(S::LANES).zip(b[..whole].chunks_exact(S::LANES));
    for (sums, (a, b)) in sums.chunks_exact_mut(S::LANES).zip(factors) {
        s.load(a).mul_add(s.load(b), s.load(sums)).store(sums);
    }
    if whole < sums.len() {
        let (a, b, sums) = (&a[whole..], &b[whole..], &mut sums[whole..]);
        s.load_partial(a).mul_add(s.load_partial(b), s.load_partial(sums)).store_partial(sums);
    }
}
