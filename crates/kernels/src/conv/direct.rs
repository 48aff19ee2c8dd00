//! Convolution as a product whose left operand is the image itself, which is called implicit GEMM.
//!
//! With channels last, the pixels under a filter are a few contiguous runs, which the product reads
//! where they lie. So the matrix of im2col is never made. Only padding needs a copy, of one band of
//! the image at a time.

use std::ops::Range;

use doppio_gemm::skipping::{self, Source};
use doppio_gemm::{
    Finiteness, Lhs, Matrix, Packing, Target, for_parts, multiply_packed, tile_shape,
};
use doppio_simd::cache::l2_floats;
use doppio_threads::{pieces, with_scratch};

use super::batch::image_parts;
use super::implicit::{for_each_band, with_runs};
use super::shape::{Conv2d, Window, volume};

/// What a product does with the zeros of the image.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zeros {
    Multiply,
    /// Wherever the filter is finite.
    Skip(Finiteness),
}

impl Zeros {
    /// The faster way for these images.
    pub(super) fn for_images(conv: &Conv2d, x: &[f32], filter: Finiteness) -> Self {
        let channels = conv.in_channels;
        let [k, n] = conv.filter().group_matrix();
        let pays = conv.groups == 1
            && !x.is_empty()
            && n.is_multiple_of(skipping::nc())
            && skipping::suits_shape([volume(&conv.output()), k, n], channels)
            && skipping::has_enough_zeros(Matrix::new(x, x.len() / channels, channels), n);
        if pays { Self::Skip(filter) } else { Self::Multiply }
    }
}

/// # Safety
/// The convolution is not empty, `x`, `packed`, `zeros` and `target` were measured for it, and
/// `target` is this call's alone.
pub(super) unsafe fn convolve(
    conv: &Conv2d,
    x: &[f32],
    packed: &[f32],
    zeros: Zeros,
    target: &Target,
) {
    let mut conv = *conv;
    if conv.window.is_pointwise() {
        conv.input = [1, conv.batch * conv.input[0] * conv.input[1]];
        conv.batch = 1;
    }
    let [k, n] = conv.filter().group_matrix();
    let output = conv.output();
    let pixels = output[0] * output[1];
    let image_len = conv.image_len();
    let task = |rows: Range<usize>, columns: Range<usize>| {
        for (index, own_pixels) in image_parts(rows, pixels) {
            let part = Part {
                conv: &conv,
                output,
                image: &x[index * image_len..][..image_len],
                packed,
                zeros,
                columns: columns.clone(),
                target: target.at(index * pixels, 0),
            };
            // SAFETY: the parts are disjoint whole panels of what the caller vouches for.
            unsafe { part.convolve(own_pixels) };
        }
    };
    let shape = [conv.batch * pixels, n];
    match zeros {
        Zeros::Multiply => for_parts(shape, k * conv.groups, Packing::Done, &task),
        Zeros::Skip(_) => skipping::for_parts(shape, &task),
    }
}

/// Some output channels of every group, for one image. Its methods are safe to call with pixels
/// of the output that no other thread has.
struct Part<'a> {
    conv: &'a Conv2d,
    output: [usize; 2],
    image: &'a [f32],
    packed: &'a [f32],
    zeros: Zeros,
    columns: Range<usize>,
    target: Target,
}

impl Part<'_> {
    unsafe fn convolve(&self, pixels: Range<usize>) {
        let Conv2d { input, in_channels, window, .. } = *self.conv;
        let [height, width] = self.output;
        if window.pads == [0; 4] {
            // SAFETY: without padding, every window lies in the image.
            return unsafe { self.multiply_windows(self.image, input[1], &window, pixels, 0) };
        }
        let padded_width = window.covered(1, width);
        let is_one_line =
            [input[0], window.kernel[0], window.pads[0], window.pads[2]] == [1, 1, 0, 0];
        if is_one_line && self.image.len() > l2_floats() / 8 {
            // SAFETY: the contract is the same.
            return unsafe { self.convolve_long_line(pixels) };
        }
        let tapped = volume(&[height, width, window.kernel[0], window.kernel[1]]);
        if volume(&[window.covered(0, height), padded_width]) / 4 > tapped.max(input[0] * input[1])
        {
            // SAFETY: the contract is the same.
            return unsafe { self.convolve_gathered(pixels) };
        }
        for_each_band(self.conv, in_channels, pixels, |band, room| {
            band.fill(self.image, 0.0, room, |from, to| to.copy_from_slice(&from[..to.len()]));
            // SAFETY: the band holds every window of its pixels.
            unsafe {
                self.multiply_windows(room, band.width, &window, band.pixels, band.first_pixel)
            };
        });
    }

    /// A band is at least a line, so a long signal is read where it lies, and only its ends are copied.
    unsafe fn convolve_long_line(&self, pixels: Range<usize>) {
        let Conv2d { input: [_, width], in_channels, window, .. } = *self.conv;
        let inside = window.positions_inside(width, 0..window.kernel[1]);
        let start = inside.start.clamp(pixels.start, pixels.end);
        let end = inside.end.clamp(start, pixels.end);
        // SAFETY: the three ranges are parts of the caller's, and the middle one reads no padding.
        unsafe {
            self.convolve_gathered(pixels.start..start);
            if start < end {
                let source = &self.image[window.pixel(1, start, 0) * in_channels..];
                self.multiply_windows(source, width, &window, 0..end - start, start);
            }
            self.convolve_gathered(end..pixels.end);
        }
    }

    /// Where padding would dwarf the image, as a huge dilation makes it, copies only what is tapped.
    unsafe fn convolve_gathered(&self, pixels: Range<usize>) {
        let Conv2d { input: [height, width], in_channels, window, .. } = *self.conv;
        let [kernel_height, kernel_width] = window.kernel;
        let taps = kernel_height * kernel_width;
        let gathered_window =
            Window { kernel: [1, taps], stride: [1, taps], dilation: [1, 1], pads: [0; 4] };
        for pixels in pieces(pixels, l2_floats() / 4 / (taps * in_channels), tile_shape().mr) {
            with_scratch(pixels.len() * taps * in_channels, |gathered: &mut [f32]| {
                for (index, channels) in gathered.chunks_exact_mut(in_channels).enumerate() {
                    let pixel = pixels.start + index / taps;
                    let tap = index % taps;
                    let y = window.pixel(0, pixel / self.output[1], tap / kernel_width);
                    let x = window.pixel(1, pixel % self.output[1], tap % kernel_width);
                    if y < height && x < width {
                        channels.copy_from_slice(
                            &self.image[(y * width + x) * in_channels..][..in_channels],
                        );
                    } else {
                        channels.fill(0.0);
                    }
                }
                let gathered_width = taps * self.output[1];
                // SAFETY: each pixel's taps follow those of the pixel before it.
                unsafe {
                    self.multiply_windows(
                        gathered,
                        gathered_width,
                        &gathered_window,
                        0..pixels.len(),
                        pixels.start,
                    )
                };
            });
        }
    }

    /// Multiplies the windows at `pixels` of `source`, an image `width` wide that holds them all and
    /// whose first window is output pixel `first`.
    unsafe fn multiply_windows(
        &self,
        source: &[f32],
        width: usize,
        window: &Window,
        pixels: Range<usize>,
        first: usize,
    ) {
        let Conv2d { in_channels, out_channels, groups, .. } = *self.conv;
        let line_len = width * in_channels;
        let group_channels = in_channels / groups;
        with_runs(window, groups, width, in_channels, |runs, run_taps| {
            // The groups share cache lines, so all of them work on the same few pixels in a row.
            let block_pixels = if groups == 1 {
                pixels.len()
            } else {
                (l2_floats() / 4 / (in_channels + out_channels)).max(16 * tile_shape().mr)
            };
            for pixels in pieces(pixels, block_pixels, tile_shape().mr) {
                for (group, packed) in
                    self.packed.chunks_exact(self.packed.len() / groups).enumerate()
                {
                    let lhs = Lhs {
                        start: source[group * group_channels..].as_ptr(),
                        // A stride too large for this is never taken.
                        row_stride: window.stride[1].wrapping_mul(in_channels),
                        line_rows: self.output[1],
                        line_stride: window.stride[0].wrapping_mul(line_len),
                        runs,
                        run_len: run_taps * group_channels,
                    };
                    let target = self.target.at(first, group * (out_channels / groups));
                    let rows = pixels.clone();
                    let columns = self.columns.clone();
                    // SAFETY: the runs of a row are its window, which the caller vouches for.
                    unsafe {
                        match self.zeros {
                            Zeros::Multiply => multiply_packed(lhs, packed, rows, columns, &target),
                            Zeros::Skip(finiteness) => skipping::multiply_part(
                                lhs,
                                Source::Packed(packed, finiteness),
                                rows,
                                columns,
                                &target,
                            ),
                        }
                    }
                }
            }
        });
    }
}
