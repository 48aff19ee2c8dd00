//! The gradients of a convolution of each NHWC channel by itself. Weights are taps by channels.

use std::ops::Range;

use doppio_gemm::extent;
use doppio_simd::{Floats, Simd};

use super::patches::{Strip, for_each_strip};
use super::sizes::Sizes;

/// Adds what the output `pixels` contribute to the gradient of the weights.
#[inline(always)]
pub(super) fn add_filter_gradient<S: Simd>(
    s: S,
    sizes: &Sizes,
    [x, dy]: [&[f32]; 2],
    pixels: Range<usize>,
    sums: &mut [f32],
) {
    let channels = sizes.conv.in_channels;
    let window = &sizes.conv.window;
    let pixel_stride = window.stride[1].saturating_mul(channels);
    for_each_strip(
        sizes,
        pixels,
        0..usize::MAX,
        if window.dilation[1] == 1 { window.kernel[1] } else { 1 },
        #[inline(always)]
        |Strip { outputs, input, taps }| {
            let dy = &dy[outputs.start * channels..outputs.end * channels];
            let mut tap = taps.start;
            while tap < taps.end {
                let x = &x[(input + tap - taps.start) * channels..];
                let line = Line { x, dy, channels, pixel_stride };
                let sums = &mut sums[tap * channels..];
                tap += if tap + 3 <= taps.end {
                    line.add_taps::<S, 3>(s, sums)
                } else {
                    line.add_taps::<S, 1>(s, sums)
                };
            }
        },
    );
}

/// Neighbouring pixels of the output, and the input from under the first.
struct Line<'a> {
    x: &'a [f32],
    dy: &'a [f32],
    channels: usize,
    /// From what one pixel reads to what the next reads.
    pixel_stride: usize,
}

impl Line<'_> {
    /// Adds to the sums of `T` neighbouring taps, which share each gradient, and returns `T`.
    #[inline(always)]
    fn add_taps<S: Simd, const T: usize>(&self, s: S, sums: &mut [f32]) -> usize {
        let mut channel = 0;
        while channel + 2 * S::LANES <= self.channels {
            self.add_channels::<S, T, 2>(s, channel, S::LANES, sums);
            channel += 2 * S::LANES;
        }
        for channel in (channel..self.channels).step_by(S::LANES) {
            self.add_channels::<S, T, 1>(s, channel, S::LANES.min(self.channels - channel), sums);
        }
        T
    }

    /// The same for `V` vectors of `count` channels each.
    #[inline(always)]
    fn add_channels<S: Simd, const T: usize, const V: usize>(
        &self,
        s: S,
        channel: usize,
        count: usize,
        sums: &mut [f32],
    ) {
        let channels = self.channels;
        let pixels = self.dy.len() / self.channels;
        assert!(count <= S::LANES && channel + (V - 1) * S::LANES + count <= channels);
        let x = self.x[..extent([pixels, T * channels], [self.pixel_stride, 1])].as_ptr();
        let mut totals = [[s.zero(); T]; V];
        for pixel in 0..pixels {
            for (v, totals) in totals.iter_mut().enumerate() {
                let channel = channel + v * S::LANES;
                // SAFETY: the slices were cut to cover all pixels and taps, and the channels checked.
                unsafe {
                    let dy = s.read_up_to(self.dy.as_ptr().add(pixel * channels + channel), count);
                    for (tap, total) in totals.iter_mut().enumerate() {
                        let x = x.add(pixel * self.pixel_stride + tap * channels + channel);
                        *total = s.read_up_to(x, count).mul_add(dy, *total);
                    }
                }
            }
        }
        for (v, totals) in totals.iter().enumerate() {
            for (tap, &total) in totals.iter().enumerate() {
                let sums = &mut sums[tap * channels + channel + v * S::LANES..][..count];
                (s.load_partial(sums) + total).store_partial(sums);
            }
        }
    }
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
    let channels = sizes.conv.in_channels;
    let stride = sizes.conv.window.stride[1];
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
        let a = &a[whole..];
        let b = &b[whole..];
        let sums = &mut sums[whole..];
        s.load_partial(a).mul_add(s.load_partial(b), s.load_partial(sums)).store_partial(sums);
    }
}
