//! What the implicit products of floats and of bytes share: how the windows of an image become the
//! rows of a left operand, and the padded copy that they are read from where there is padding.
//!
//! Lengths here count elements of the operand, which are floats or words of several bytes.

use std::ops::Range;

use bytemuck::Pod;
use doppio_simd::cache::l2_floats;
use doppio_threads::{pieces, with_scratch};

use super::shape::{Conv2d, Window};

/// Enough output pixels to repay fetching the filter again.
const MIN_BAND_PIXELS: usize = 256;

/// The lines of a padded image under some lines of the output, few enough to stay in the cache.
pub(crate) struct Band<'a> {
    conv: &'a Conv2d,
    pixel_len: usize,
    /// The pixels in one of its lines.
    pub(crate) width: usize,
    /// The first line of the output that it serves.
    first_line: usize,
    /// The first pixel of that line.
    pub(crate) first_pixel: usize,
    /// The output pixels that are wanted of it, counted from that one.
    pub(crate) pixels: Range<usize>,
}

/// Calls `work` with each band that these output pixels of one image need, and with room for it.
pub(crate) fn for_each_band<T: Pod>(
    conv: &Conv2d,
    pixel_len: usize,
    pixels: Range<usize>,
    mut work: impl FnMut(Band, &mut [T]),
) {
    let window = &conv.window;
    let out_width = conv.output()[1];
    let width = window.covered(1, out_width);
    let line_len = width * pixel_len;
    let lines_that_fit = l2_floats() / 4 / line_len / window.stride[0];
    let max_lines = lines_that_fit.max(MIN_BAND_PIXELS.div_ceil(out_width));
    for lines in pieces(pixels.start / out_width..pixels.end.div_ceil(out_width), max_lines, 1) {
        let first_pixel = lines.start * out_width;
        let end = pixels.end.min(lines.end * out_width);
        let pixels = pixels.start.saturating_sub(first_pixel)..end - first_pixel;
        let band = Band { conv, pixel_len, width, first_line: lines.start, first_pixel, pixels };
        with_scratch(window.covered(0, lines.len()) * line_len, |room| work(band, room));
    }
}

impl Band<'_> {
    /// Writes the band. `copy` gets each line of the image, and the room for as much of it as is used.
    #[inline(always)]
    pub(crate) fn fill<P, T: Copy>(
        &self,
        image: &[P],
        padding: T,
        room: &mut [T],
        copy: impl Fn(&[P], &mut [T]),
    ) {
        let Conv2d { input: [height, width], in_channels, window, .. } = *self.conv;
        let line_len = self.width * self.pixel_len;
        let margin = window.pads[1].saturating_mul(self.pixel_len).min(line_len);
        let kept = (width * self.pixel_len).min(line_len - margin);
        for (index, line) in room.chunks_exact_mut(line_len).enumerate() {
            let y = window.pixel(0, self.first_line, 0).wrapping_add(index);
            if y < height {
                let from = &image[y * width * in_channels..][..width * in_channels];
                line[..margin].fill(padding);
                copy(from, &mut line[margin..][..kept]);
                line[margin + kept..].fill(padding);
            } else {
                line.fill(padding);
            }
        }
    }
}

/// Calls `work` with where each contiguous run of a window starts, in an image that is `width` pixels
/// wide, and with the taps in a run.
pub(crate) fn with_runs(
    window: &Window,
    groups: usize,
    width: usize,
    pixel_len: usize,
    work: impl FnOnce(&[usize], usize),
) {
    let run_taps = if groups == 1 && window.dilation[1] == 1 { window.kernel[1] } else { 1 };
    let runs_per_line = window.kernel[1] / run_taps;
    with_scratch(window.kernel[0] * runs_per_line, |runs: &mut [usize]| {
        for (index, run) in runs.iter_mut().enumerate() {
            let y = index / runs_per_line * window.dilation[0];
            let x = index % runs_per_line * window.dilation[1];
            *run = (y * width + x) * pixel_len;
        }
        work(runs, run_taps);
    });
}
