//! The usual depthwise convolution: 3x3, with a bias and a clamp.
//!
//! The nine weights of a vector of channels stay in registers while the window slides along a line,
//! and each input column is loaded once for all the windows that cover it.

use std::ops::Range;

use crate::conv::Conv2d;
use crate::gemm::Target;
use crate::gemm::schedule::pieces;
use crate::simd::{Floats, MAX_LANES, Simd};

/// Pixels that the window slides over before the next channels follow, which share their cache lines.
const SEGMENT: usize = 28;

static ZEROS: [f32; MAX_LANES] = [0.0; MAX_LANES];

pub(super) fn suits(conv: &Conv2d, target: &Target) -> bool {
    let window = &conv.window;
    window.kernel == [3, 3]
        && window.dilation[1] == 1
        && window.stride[1] <= 2
        && target.alpha == 1.0
        && !target.accumulate
        && target.residual.is_null()
}

/// # Safety
/// As for [`super::convolve`], with a convolution that suits, and only `lines` of the target.
#[inline(always)]
pub(super) unsafe fn convolve_lines<S: Simd>(
    s: S,
    conv: &Conv2d,
    x: &[f32],
    weights: &[f32],
    target: &Target,
    lines: Range<usize>,
) {
    let Conv2d { input: [in_height, in_width], in_channels: channels, ref window, .. } = *conv;
    let [height, width] = conv.output();
    for line in lines {
        let image = &x[line / height * conv.image_len()..];
        let inputs = [0, 1, 2].map(|tap| {
            let y = window.pixel(0, line % height, tap);
            if y < in_height {
                (image[y * in_width * channels..].as_ptr(), channels)
            } else {
                (ZEROS.as_ptr(), 0)
            }
        });
        for pixels in pieces(0..width, SEGMENT, 1) {
            let segment = Segment {
                inputs,
                first_column: window.pixel(1, pixels.start, 0),
                in_width,
                pixels: pixels.len(),
                weights: weights.as_ptr(),
                channels,
                target: target.at(line * width + pixels.start, 0),
            };
            // SAFETY: the segment is a part of a line that the caller vouches for.
            unsafe {
                match window.stride[1] {
                    1 => segment.convolve::<S, 1>(s),
                    _ => segment.convolve::<S, 2>(s),
                }
            }
        }
    }
}

/// Neighbouring output pixels.
struct Segment {
    /// The three input lines, and the step between their pixels, which is zero in the padding.
    inputs: [(*const f32, usize); 3],
    /// Where the first window begins. It wraps where that is padding.
    first_column: usize,
    in_width: usize,
    pixels: usize,
    weights: *const f32,
    channels: usize,
    target: Target,
}

impl Segment {
    #[inline(always)]
    unsafe fn convolve<S: Simd, const STRIDE: usize>(&self, s: S) {
        let whole = self.channels / S::LANES * S::LANES;
        // SAFETY: the channels stay below their count.
        unsafe {
            for channel in (0..whole).step_by(S::LANES) {
                self.slide::<S, STRIDE>(s, channel, S::LANES);
            }
            if whole < self.channels {
                self.slide::<S, STRIDE>(s, whole, self.channels - whole);
            }
        }
    }

    /// # Safety
    /// The `count` channels from `channel` on exist, and fit a vector.
    #[inline(always)]
    unsafe fn slide<S: Simd, const STRIDE: usize>(&self, s: S, channel: usize, count: usize) {
        let Target { out, stride, column_bias, min, max, .. } = self.target;
        let (mut column, mut out) = (self.first_column, out.wrapping_add(channel));
        let steps = [self.inputs[0].1, self.inputs[1].1, self.inputs[2].1];
        let mut inputs = [ZEROS.as_ptr(); 3];
        for (input, &(line, step)) in inputs.iter_mut().zip(&self.inputs) {
            *input = line.wrapping_add(column.wrapping_mul(step)).wrapping_add(channel.min(step));
        }
        // SAFETY: only columns inside the image are read, and only the segment's pixels written.
        unsafe {
            let mut weights = [s.zero(); 9];
            for (tap, weight) in weights.iter_mut().enumerate() {
                *weight = s.read_up_to(self.weights.add(tap * self.channels + channel), count);
            }
            let bias = if column_bias.is_null() {
                s.zero()
            } else {
                s.read_up_to(column_bias.add(channel), count)
            };

            // Adds the next input column to each sum, as that column of its window.
            macro_rules! add_column {
                ($($sum:ident as $tap:literal),+) => {
                    if column < self.in_width {
                        for (line, &input) in inputs.iter().enumerate() {
                            let input = s.read_up_to(input, count);
                            $($sum = input.mul_add(weights[3 * line + $tap], $sum);)+
                        }
                    }
                    column = column.wrapping_add(1);
                    for (input, &step) in inputs.iter_mut().zip(&steps) {
                        *input = input.wrapping_add(step);
                    }
                };
            }
            let (mut first, mut second) = (bias, bias);
            add_column!(first as 0);
            if STRIDE == 1 {
                add_column!(first as 1, second as 0);
            }
            for _ in 0..self.pixels {
                let mut next = bias;
                if STRIDE == 1 {
                    add_column!(first as 2, second as 1, next as 0);
                } else {
                    add_column!(first as 1);
                    add_column!(first as 2, next as 0);
                }
                first.clamp(s.splat(min), s.splat(max)).write_up_to(out, count);
                (first, second) = if STRIDE == 1 { (second, next) } else { (next, second) };
                out = out.wrapping_add(stride);
            }
        }
    }
}
