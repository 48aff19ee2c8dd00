//! Depthwise convolution, in which each channel is convolved by itself.
//!
//! The vectors run along the channels. A strip of neighbouring output pixels stays in registers, so
//! each weight is loaded once for all of them. The taps that reach the image are listed once for each
//! strip, and serve all its channels. The commonest filter has a faster method, in `sliding`.
//!
//! Groups of four channels go the same way. Each tap then has four weights for an output channel, and
//! each of those meets one input channel of the group, repeated across the group's lanes.

mod sliding;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use doppio_gemm::{MIN_TASK_PRODUCTS, Target};
use doppio_simd::{Floats, Simd, dispatch};
use doppio_threads::{cancellation_point, parallel_ranges, with_scratch};

use crate::conv::shape::Conv2d;

/// Pixels in a strip. Two vectors of each, and two of weights, fill 16 registers.
const STRIP: usize = 7;
const WHOLE_STRIP: usize = (1 << STRIP) - 1;

/// One tap of the filter, placed over a strip.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tap {
    /// The offset of what the strip's first pixel reads. It wraps where that is padding.
    input: usize,
    weights: usize,
    /// A bit for each pixel that reads the image, not the padding.
    inside: usize,
}

// SAFETY: three integers, without padding.
unsafe impl Zeroable for Tap {}
// SAFETY: as above.
unsafe impl Pod for Tap {}

/// # Safety
/// The convolution runs along the channels and is not empty, `x`, `weights` and `target` were measured for it,
/// and `target` is this call's alone.
pub(super) unsafe fn convolve(conv: &Conv2d, x: &[f32], weights: &[f32], target: &Target) {
    let [height, width] = conv.output();
    let min_lines = (MIN_TASK_PRODUCTS / 2).div_ceil(width.saturating_mul(weights.len()));
    parallel_ranges(conv.batch * height, min_lines, |lines| {
        if sliding::suits(conv, target) {
            // SAFETY: each task has its own lines of the output.
            return unsafe { sliding::convolve_lines(conv, x, weights, target, lines) };
        }
        with_scratch(conv.window.kernel[0] * conv.window.kernel[1], |taps| {
            // SAFETY: each task has its own lines of the output.
            unsafe {
                if conv.filter().is_depthwise() {
                    dispatch!(|s| convolve_lines::<_, 1>(s, conv, x, weights, target, lines, taps));
                } else {
                    dispatch!(|s| convolve_lines::<_, 4>(s, conv, x, weights, target, lines, taps));
                }
            }
        });
    });
}

#[inline(always)]
unsafe fn convolve_lines<S: Simd, const GROUP: usize>(
    s: S,
    conv: &Conv2d,
    x: &[f32],
    weights: &[f32],
    target: &Target,
    lines: Range<usize>,
    taps: &mut [Tap],
) {
    let [height, width] = conv.output();
    let channels = conv.in_channels;
    let pixel_stride = conv.window.stride[1].wrapping_mul(channels);
    for line in lines {
        cancellation_point(width * weights.len());
        let image = x[line / height * conv.image_len()..].as_ptr();
        let y = line % height;
        for first in (0..width).step_by(STRIP) {
            let row = line * width + first;
            let pixels = STRIP.min(width - first);
            let strip = Strip {
                image,
                pixel_stride,
                channels,
                weights: weights.as_ptr(),
                taps: place_taps(conv, y, first..first + pixels, taps),
            };
            let mut channel = 0;
            // SAFETY: the taps mark what lies in the image, and the channels stay below their count.
            unsafe {
                while GROUP == 1 && channel + 2 * S::LANES <= channels {
                    let sums = strip.sum::<S, 2, GROUP>(s, channel, S::LANES);
                    if pixels == STRIP {
                        target.store_tile(s, row, channel, sums);
                    } else {
                        for (row, [low, high]) in (row..row + pixels).zip(sums) {
                            target.store_tile(s, row, channel, [[low, high]]);
                        }
                    }
                    channel += 2 * S::LANES;
                }
                while channel < channels {
                    let count = S::LANES.min(channels - channel);
                    for (row, [sum]) in
                        (row..row + pixels).zip(strip.sum::<S, 1, GROUP>(s, channel, count))
                    {
                        target.store(s, row, channel, sum, count);
                    }
                    channel += count;
                }
            }
        }
    }
}

/// Lists the taps that reach the image from the pixels `strip` of output line `y`.
#[inline(always)]
fn place_taps<'a>(conv: &Conv2d, y: usize, strip: Range<usize>, taps: &'a mut [Tap]) -> &'a [Tap] {
    let Conv2d { input: [height, width], in_channels: channels, ref window, .. } = *conv;
    let lines = window.taps_inside(0, y, height);
    let mut count = 0;
    for column in 0..window.kernel[1] {
        let is_inside = |position| window.pixel(1, position, column) < width;
        let inside = if is_inside(strip.start) && is_inside(strip.end - 1) {
            (1 << strip.len()) - 1
        } else {
            strip
                .clone()
                .rev()
                .fold(0, |bits, position| bits << 1 | usize::from(is_inside(position)))
        };
        for line in lines.clone() {
            let pixel = (window.pixel(0, y, line) * width).wrapping_add(window.pixel(
                1,
                strip.start,
                column,
            ));
            let weights = (line * window.kernel[1] + column) * channels;
            taps[count] = Tap { input: pixel.wrapping_mul(channels), weights, inside };
            count += 1;
        }
    }
    &taps[..count]
}

struct Strip<'a> {
    image: *const f32,
    /// From what one pixel reads to what the next reads.
    pixel_stride: usize,
    channels: usize,
    weights: *const f32,
    taps: &'a [Tap],
}

impl Strip<'_> {
    /// Sums `V` vectors of `count` channels each.
    #[inline(always)]
    unsafe fn sum<S: Simd, const V: usize, const GROUP: usize>(
        &self,
        s: S,
        channel: usize,
        count: usize,
    ) -> [[S::F32; V]; STRIP] {
        let mut sums = [[s.zero(); V]; STRIP];
        for tap in self.taps {
            let mut weights = [[s.zero(); GROUP]; V];
            for (v, weights) in weights.iter_mut().enumerate() {
                for (member, weight) in weights.iter_mut().enumerate() {
                    let at = GROUP * tap.weights + member * self.channels + channel + v * S::LANES;
                    // SAFETY: the caller vouches for the channels.
                    *weight = unsafe { s.read_up_to(self.weights.add(at), count) };
                }
            }
            let first = self.image.wrapping_add(tap.input).wrapping_add(channel);
            macro_rules! add_pixels {
                ($inside:expr) => {
                    for pixel in 0..STRIP {
                        if $inside >> pixel & 1 != 0 {
                            let input = first.wrapping_add(pixel.wrapping_mul(self.pixel_stride));
                            for v in 0..V {
                                // SAFETY: the pixel lies in the image.
                                let input = unsafe { s.read_up_to(input.add(v * S::LANES), count) };
                                for (member, &weight) in weights[v].iter().enumerate() {
                                    let input = if GROUP == 1 {
                                        input
                                    } else {
                                        input.splat_in_fours(member)
                                    };
                                    sums[pixel][v] = input.mul_add(weight, sums[pixel][v]);
                                }
                            }
                        }
                    }
                };
            }
            if tap.inside == WHOLE_STRIP {
                add_pixels!(WHOLE_STRIP);
            } else {
                add_pixels!(tap.inside);
            }
        }
        sums
    }
}
