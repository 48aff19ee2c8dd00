//! The usual depthwise convolution: 3x3, with a bias and a clamp.
//!
//! The nine weights of a vector of channels stay in registers while the window slides along a line,
//! and each input column is loaded once for all the windows that cover it. At a stride of one, two
//! lines go together, since the sums of one wait for each other.

use std::ops::Range;

use doppio_gemm::{Steps, Target};
use doppio_simd::cache::LINE_FLOATS;
use doppio_simd::{Floats, Simd, dispatch, prefetch};
use doppio_threads::{pieces, with_scratch};

use crate::conv::shape::Conv2d;

/// Pixels that the window slides over before the next channels follow, which share their cache lines.
const SEGMENT: usize = 28;

pub(super) fn suits(conv: &Conv2d, target: &Target) -> bool {
    let window = &conv.window;
    conv.filter().is_depthwise()
        && window.kernel == [3, 3]
        && window.dilation[1] == 1
        && window.stride[1] <= 2
        && window.pads[1] <= 1
        && (Steps::COLUMN_BIAS | Steps::CLAMP | Steps::HARD_SWISH).contains(target.steps())
}

/// # Safety
/// As for [`super::convolve`], with a convolution that suits, and only `lines` of the target.
pub(super) unsafe fn convolve_lines(
    conv: &Conv2d,
    x: &[f32],
    weights: &[f32],
    target: &Target,
    lines: Range<usize>,
) {
    let Conv2d { input: [in_height, in_width], in_channels: channels, ref window, .. } = *conv;
    let [height, width] = conv.output();
    let line_len = in_width * channels;
    let can_pair = window.stride == [1, 1] && window.dilation[0] == 1;
    with_scratch(line_len, |zeros: &mut [f32]| {
        let mut padding = None;
        let mut line = lines.start;
        while line < lines.end {
            let image = line / height;
            let position = line % height;
            let paired = can_pair && line + 1 < lines.end && position + 1 < height;
            let mut inputs = [x.as_ptr(); 4];
            let lines_read = 3 + usize::from(paired);
            for (tap, input) in inputs[..lines_read].iter_mut().enumerate() {
                let y = window.pixel(0, position, tap);
                if y < in_height {
                    *input = x[(image * in_height + y) * line_len..].as_ptr();
                } else {
                    *input = *padding.get_or_insert_with(|| {
                        zeros.fill(0.0);
                        zeros.as_ptr()
                    });
                }
            }
            for pixels in pieces(0..width, SEGMENT, 1) {
                let segment = Segment {
                    inputs,
                    first_column: window.pixel(1, pixels.start, 0),
                    in_width,
                    width,
                    pixels: pixels.len(),
                    weights: weights.as_ptr(),
                    channels,
                    target: target.at(line * width + pixels.start, 0),
                };
                // SAFETY: the segment is a part of lines that the caller vouches for.
                unsafe {
                    match (window.stride[1], paired) {
                        (1, false) => dispatch!(|s| segment.convolve::<_, 1, 1>(s)),
                        (1, true) => dispatch!(|s| segment.convolve::<_, 1, 2>(s)),
                        _ => dispatch!(|s| segment.convolve::<_, 2, 1>(s)),
                    }
                }
            }
            line += 1 + usize::from(paired);
        }
    });
}

/// Neighbouring output pixels, of one line or two.
struct Segment {
    /// The input lines: three, or four for two output lines.
    inputs: [*const f32; 4],
    /// Where the first window begins. It wraps where that is padding.
    first_column: usize,
    in_width: usize,
    width: usize,
    pixels: usize,
    weights: *const f32,
    channels: usize,
    target: Target,
}

impl Segment {
    #[inline(always)]
    unsafe fn convolve<S: Simd, const STRIDE: usize, const LINES: usize>(&self, s: S) {
        let Self { pixels, channels, ref target, .. } = *self;
        let whole = channels / S::LANES * S::LANES;
        // SAFETY: the channels stay below their count.
        unsafe {
            for channel in (0..whole).step_by(S::LANES) {
                if channel % LINE_FLOATS != 0 {
                    self.slide::<S, STRIDE, LINES>(s, channel, S::LANES, None);
                } else {
                    // The next cache line of channels, or the first one of the next segment.
                    let next_segment =
                        [pixels * STRIDE * channels, pixels.wrapping_mul(target.stride())];
                    let prefetch_offsets = if channel + LINE_FLOATS < channels {
                        [LINE_FLOATS; 2]
                    } else {
                        next_segment.map(|start| start.wrapping_sub(channel))
                    };
                    self.slide::<S, STRIDE, LINES>(s, channel, S::LANES, Some(prefetch_offsets));
                }
            }
            if whole < channels {
                self.slide::<S, STRIDE, LINES>(s, whole, channels - whole, None);
            }
        }
    }

    /// Convolves a vector of channels, and prefetches at the given offsets from input and output.
    ///
    /// # Safety
    /// The `count` channels from `channel` on exist, and fit a vector.
    #[inline(always)]
    unsafe fn slide<S: Simd, const STRIDE: usize, const LINES: usize>(
        &self,
        s: S,
        channel: usize,
        count: usize,
        prefetch_offsets: Option<[usize; 2]>,
    ) {
        let Self { inputs, first_column, in_width, width, pixels, channels, .. } = *self;
        let target = self.target;
        let stride = target.stride();
        let mut out = target.start().wrapping_add(channel);
        let mut offset = first_column.wrapping_mul(channels).wrapping_add(channel);
        let ending_inside = in_width.saturating_sub(first_column.wrapping_add(2)).div_ceil(STRIDE);
        let inner = ending_inside.min(pixels);
        // SAFETY: only columns inside the image are read, and only the segment's pixels written.
        unsafe {
            let mut weights = [s.zero(); 9];
            for (tap, weight) in weights.iter_mut().enumerate() {
                *weight = s.read_up_to(self.weights.add(tap * channels + channel), count);
            }
            let bias_step = target.steps() & Steps::COLUMN_BIAS;
            let [[bias]] = target.apply(s, bias_step, [0, channel], [[s.zero()]], count);
            let mut first = [bias; LINES];
            let mut second = [bias; LINES];

            // Adds the next input column to each sum, as that column of its window.
            macro_rules! add_column {
                ($known_inside:expr; $($sum:ident as $tap:literal),+) => {
                    if $known_inside || offset < in_width * channels {
                        for (line, &input) in inputs[..LINES + 2].iter().enumerate() {
                            // The output line above has read the other lines.
                            if let Some([offset_ahead, _]) = prefetch_offsets && line + STRIDE >= 3 {
                                prefetch(input.wrapping_add(offset_ahead).wrapping_add(offset));
                            }
                            let input = s.read_up_to(input.add(offset), count);
                            for output in 0..LINES {
                                if let Some(row @ 0..3) = line.checked_sub(output) {
                                    $($sum[output] = input.mul_add(weights[3 * row + $tap], $sum[output]);)+
                                }
                            }
                        }
                    }
                    offset = offset.wrapping_add(channels);
                };
            }
            macro_rules! finish_pixel {
                ($known_inside:expr) => {
                    let mut next = [bias; LINES];
                    if STRIDE == 1 {
                        add_column!($known_inside; first as 2, second as 1, next as 0);
                    } else {
                        add_column!($known_inside; first as 1);
                        add_column!($known_inside; first as 2, next as 0);
                    }
                    for (line, sum) in first.iter().enumerate() {
                        let out = out.add(line * width * stride);
                        if let Some([_, offset_ahead]) = prefetch_offsets {
                            prefetch(out.wrapping_add(offset_ahead));
                        }
                        let [[sum]] = target.apply(s, Steps::CLAMP, [0, 0], [[*sum]], count);
                        sum.write_up_to(out, count);
                    }
                    if STRIDE == 1 {
                        first = second;
                        second = next;
                    } else {
                        first = next;
                    }
                    out = out.wrapping_add(stride);
                };
            }
            add_column!(false; first as 0);
            if STRIDE == 1 {
                add_column!(false; first as 1, second as 0);
            }
            // Unrolled, this loop needs more addresses than there are registers.
            for _ in 0..inner {
                finish_pixel!(true);
            }
            for _ in inner..pixels {
                finish_pixel!(false);
            }
            // The loop above has no registers to spare for this, and its results are still in the cache.
            if target.steps().contains(Steps::HARD_SWISH) {
                for line in 0..LINES {
                    for pixel in line * width..line * width + pixels {
                        let sum = s.read_up_to(target.at(pixel, channel).start(), count);
                        target.finish(s, Steps::HARD_SWISH, [pixel, channel], [[sum]], count);
                    }
                }
            }
        }
    }
}
