//! Maximum and average pooling of images with channels last.

use crate::conv::{Window, volume};
use crate::gemm::extent;
use crate::simd::{Floats, Simd, dispatch};
use crate::threads::parallel_chunks;

const MIN_TASK_READS: usize = 1 << 16;

/// A pooling of a batch of images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool2d {
    /// The number of images.
    pub batch: usize,
    /// The height and width of an image.
    pub input: [usize; 2],
    /// Channels of both input and output.
    pub channels: usize,
    /// How the window slides. Global pooling has a kernel of the image's size.
    pub window: Window,
}

/// What a window's pixels become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// The largest, NaN if any is NaN, or `f32::MIN` where the window holds only padding.
    Max,
    /// The mean, or zero where the window holds only padding.
    Average {
        /// Whether to divide by the size of the kernel, not by the pixels inside the image.
        count_padding: bool,
    },
}

/// What the search for the maximum of a window starts from.
#[inline(always)]
pub(crate) fn initial_maximum(window_is_empty: bool) -> f32 {
    if window_is_empty { f32::MIN } else { f32::NEG_INFINITY }
}

/// Pools the dense NHWC images `x` into `y`, whose pixels lie `y_stride` apart.
/// Panics if shapes and slices disagree.
pub fn pool2d_nhwc(pool: &Pool2d, reduction: Reduction, x: &[f32], y: &mut [f32], y_stride: usize) {
    let Pool2d { batch, input, channels, window } = *pool;
    let [height, width] = window.output(input);
    assert_eq!(
        x.len(),
        volume(&[batch, input[0], input[1], channels]),
        "wrong length for the input"
    );
    assert!(y_stride >= channels, "output pixels overlap");
    let y = &mut y[..extent([volume(&[batch, height, width]), channels], [y_stride, 1])];
    if y.is_empty() {
        return;
    }
    let min_lines =
        MIN_TASK_READS.div_ceil(volume(&[width, channels, window.kernel[0], window.kernel[1]]));
    parallel_chunks(y, width.saturating_mul(y_stride), min_lines, |first, y| match reduction {
        Reduction::Max => {
            dispatch!(|s| pool_lines::<_, true>(s, pool, false, x, first, y, y_stride))
        }
        Reduction::Average { count_padding } => {
            dispatch!(|s| pool_lines::<_, false>(s, pool, count_padding, x, first, y, y_stride));
        }
    });
}

#[inline(always)]
fn pool_lines<S: Simd, const MAX: bool>(
    s: S,
    pool: &Pool2d,
    count_padding: bool,
    x: &[f32],
    first: usize,
    y: &mut [f32],
    y_stride: usize,
) {
    let Pool2d { input, channels, ref window, .. } = *pool;
    let [height, width] = window.output(input);
    let line_len = input[1].saturating_mul(channels);
    // A dilation too large for this is never taken.
    let steps =
        [window.dilation[0].wrapping_mul(line_len), window.dilation[1].wrapping_mul(channels)];
    for (line, y) in (first..).zip(y.chunks_mut(width.saturating_mul(y_stride))) {
        let (image, position) = (&x[line / height * input[0] * line_len..], line % height);
        let lines = window.taps_inside(0, position, input[0]);
        let top = image
            .as_ptr()
            .wrapping_add(window.pixel(0, position, lines.start).wrapping_mul(line_len));
        for (column, y) in y.chunks_mut(y_stride).enumerate() {
            let columns = window.taps_inside(1, column, input[1]);
            let counted =
                if count_padding { volume(&window.kernel) } else { lines.len() * columns.len() };
            let pixels = Pixels {
                first: top
                    .wrapping_add(window.pixel(1, column, columns.start).wrapping_mul(channels)),
                counts: [lines.len(), columns.len()],
                steps,
                initial: if MAX { initial_maximum(counted == 0) } else { 0.0 },
                divisor: counted.max(1) as f32,
            };
            // SAFETY: only the taps inside the image are counted, and `x` was measured.
            unsafe { pixels.reduce::<S, MAX>(s, &mut y[..channels]) };
        }
    }
}

/// The pixels of an image under one window, as lines and columns.
struct Pixels {
    first: *const f32,
    counts: [usize; 2],
    steps: [usize; 2],
    initial: f32,
    divisor: f32,
}

impl Pixels {
    /// # Safety
    /// As many channels of each pixel are readable as `y` has.
    #[inline(always)]
    unsafe fn reduce<S: Simd, const MAX: bool>(&self, s: S, y: &mut [f32]) {
        // SAFETY: every call stays within the channels. The last one overlaps the one before it.
        unsafe {
            if y.len() < S::LANES {
                return self.reduce_vectors::<S, MAX, 1>(s, 0, y.len(), y);
            }
            let mut channel = 0;
            while channel + 4 * S::LANES <= y.len() {
                self.reduce_vectors::<S, MAX, 4>(s, channel, S::LANES, y);
                channel += 4 * S::LANES;
            }
            while channel < y.len() {
                self.reduce_vectors::<S, MAX, 1>(s, channel.min(y.len() - S::LANES), S::LANES, y);
                channel += S::LANES;
            }
        }
    }

    /// Reduces `V` vectors of `count` channels each.
    #[inline(always)]
    unsafe fn reduce_vectors<S: Simd, const MAX: bool, const V: usize>(
        &self,
        s: S,
        channel: usize,
        count: usize,
        y: &mut [f32],
    ) {
        let mut totals = [s.splat(self.initial); V];
        let mut line = self.first.wrapping_add(channel);
        for _ in 0..self.counts[0] {
            let mut pixel = line;
            for _ in 0..self.counts[1] {
                for (v, total) in totals.iter_mut().enumerate() {
                    // SAFETY: the caller vouches for these channels.
                    let value = unsafe { s.read_up_to(pixel.add(v * S::LANES), count) };
                    *total = if MAX { value.maximum(*total) } else { value + *total };
                }
                pixel = pixel.wrapping_add(self.steps[1]);
            }
            line = line.wrapping_add(self.steps[0]);
        }
        for (v, &total) in totals.iter().enumerate() {
            let result = if MAX { total } else { total / s.splat(self.divisor) };
            result.store_partial(&mut y[channel + v * S::LANES..][..count]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conv::tests::{random_window, tapped};
    use crate::simd::for_each_isa;
    use crate::testing::{Cases, assert_close, window_maximum};

    #[test]
    fn pooling_matches_the_reference() {
        crate::set_num_threads(3);
        let mut cases = Cases::new(1);
        for _ in 0..300 {
            let (window, input) =
                (random_window(&mut cases), [(); 2].map(|()| cases.pick(&[0, 1, 4, 7, 30])));
            let (batch, channels, count_padding) =
                (cases.size(1..=2), cases.size(1..=90), cases.flip());
            let reduction = cases.pick(&[Reduction::Max, Reduction::Average { count_padding }]);
            let (pool, stride) =
                (Pool2d { batch, input, channels, window }, channels + cases.pick(&[0, 3]));
            let mut x = cases.values(batch * volume(&input) * channels);
            let rarity = cases.pick(&[1, 10, usize::MAX]);
            cases.sprinkle(&mut x, rarity);
            let old = cases.values(batch * volume(&window.output(input)) * stride);
            let mut expected = old.clone();
            for (pixel, expected) in expected.chunks_mut(stride).enumerate() {
                let taps = tapped(&window, input, pixel);
                let counted =
                    if count_padding { volume(&window.kernel) } else { taps.len().max(1) };
                for (channel, expected) in expected[..channels].iter_mut().enumerate() {
                    let values = taps.iter().map(|&(_, under)| x[under * channels + channel]);
                    *expected = match reduction {
                        Reduction::Max => window_maximum(values),
                        Reduction::Average { .. } => values.sum::<f32>() / counted as f32,
                    };
                }
            }
            for_each_isa(|| {
                let mut y = old.clone();
                pool2d_nhwc(&pool, reduction, &x, &mut y, stride);
                assert_close(&y, &expected, 1e-6, (pool, reduction));
            });
        }
    }
}
