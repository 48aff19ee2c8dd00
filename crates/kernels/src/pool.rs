//! Maximum and average pooling of images with channels last.
//!
//! The vectors run along the channels. Each output pixel reduces the part of its window that lies in
//! the image, four vectors at a time, so padding is never read or made.
//!
//! A maximum that keeps NaN takes three instructions on x86. So the loop takes the plain one, and
//! sums the window on the side. Only where that sum is NaN does it go over the window again.

use doppio_gemm::extent;
use doppio_simd::{Floats, Simd, dispatch, outlined};
use doppio_threads::parallel_chunks;

use crate::conv::{Window, volume};

const MIN_TASK_READS: usize = 1 << 16;

/// Most nets take maxima over this window. Its loops get a copy that the compiler unrolls.
const COMMON_WINDOW: [usize; 2] = [3, 3];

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
    let strides =
        [window.dilation[0].wrapping_mul(line_len), window.dilation[1].wrapping_mul(channels)];
    for (line, y) in (first..).zip(y.chunks_mut(width.saturating_mul(y_stride))) {
        let image = &x[line / height * input[0] * line_len..];
        let position = line % height;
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
                strides,
                divisor: counted.max(1) as f32,
            };
            // SAFETY: only the taps inside the image are counted, and `x` was measured.
            unsafe {
                if MAX && pixels.counts == COMMON_WINDOW {
                    Pixels { counts: COMMON_WINDOW, ..pixels }
                        .reduce::<S, MAX>(s, &mut y[..channels]);
                } else {
                    pixels.reduce::<S, MAX>(s, &mut y[..channels]);
                }
            }
        }
    }
}

/// The pixels of an image under one window, as lines and columns.
#[derive(Clone, Copy)]
struct Pixels {
    first: *const f32,
    counts: [usize; 2],
    strides: [usize; 2],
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
        let y = &mut y[channel..][..(V - 1) * S::LANES + count];
        let mut sums = [s.zero(); V];
        let mut maxima = [s.splat(self.initial_maximum()); V];
        // SAFETY: the caller vouches for these channels.
        unsafe {
            self.for_each::<S, V>(
                s,
                channel,
                count,
                #[inline(always)]
                |vector, value| {
                    sums[vector] = sums[vector] + value;
                    maxima[vector] = maxima[vector].max(value);
                },
            );
        }
        let mut total = sums[0];
        for vector in 0..V {
            let result = if MAX { maxima[vector] } else { sums[vector] / s.splat(self.divisor) };
            result.store_partial(&mut y[vector * S::LANES..][..count]);
            if vector > 0 {
                total = total + sums[vector];
            }
        }
        if MAX && !s.all(total.eq(total)) {
            std::hint::cold_path();
            let pixels = *self;
            // SAFETY: as above.
            outlined!(s, unsafe { pixels.maxima_with_nan(s, channel, y) });
        }
    }

    /// The slower maximum that keeps NaN, of as many channels as `y` has.
    #[inline(always)]
    unsafe fn maxima_with_nan<S: Simd>(&self, s: S, channel: usize, y: &mut [f32]) {
        for (index, y) in y.chunks_mut(S::LANES).enumerate() {
            let mut maximum = s.splat(self.initial_maximum());
            // SAFETY: the caller vouches for these channels.
            unsafe {
                self.for_each::<S, 1>(
                    s,
                    channel + index * S::LANES,
                    y.len(),
                    #[inline(always)]
                    |_, value| maximum = value.maximum(maximum),
                );
            }
            maximum.store_partial(y);
        }
    }

    #[inline(always)]
    fn initial_maximum(&self) -> f32 {
        initial_maximum(self.counts[0] == 0 || self.counts[1] == 0)
    }

    /// Calls `visit` with the index and the value of each of `V` vectors of each pixel.
    #[inline(always)]
    unsafe fn for_each<S: Simd, const V: usize>(
        &self,
        s: S,
        channel: usize,
        count: usize,
        mut visit: impl FnMut(usize, S::F32),
    ) {
        let mut line = self.first.wrapping_add(channel);
        for _ in 0..self.counts[0] {
            let mut pixel = line;
            for _ in 0..self.counts[1] {
                for vector in 0..V {
                    // SAFETY: the caller vouches for these channels.
                    visit(vector, unsafe { s.read_up_to(pixel.add(vector * S::LANES), count) });
                }
                pixel = pixel.wrapping_add(self.strides[1]);
            }
            line = line.wrapping_add(self.strides[0]);
        }
    }
}

#[cfg(test)]
mod tests {
    use doppio_gemm::testing::{Cases, assert_close, for_each_isa, window_maximum};

    use super::*;
    use crate::conv::tests::{random_window, tapped};

    #[test]
    fn pooling_matches_the_reference() {
        crate::set_num_threads(3);
        let mut cases = Cases::new(1);
        for _ in 0..300 {
            let window = random_window(&mut cases);
            let input = [(); 2].map(|()| cases.pick(&[0, 1, 4, 7, 30]));
            let batch = cases.size(1..=2);
            let channels = cases.size(1..=90);
            let count_padding = cases.flip();
            let reduction = cases.pick(&[Reduction::Max, Reduction::Average { count_padding }]);
            let pool = Pool2d { batch, input, channels, window };
            let stride = channels + cases.pick(&[0, 3]);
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
