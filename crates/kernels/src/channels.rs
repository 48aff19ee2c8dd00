//! The bias of a convolution: filling the channels of images with it, and summing them for its gradient.

use doppio_simd::{Floats, Simd, dispatch};
use doppio_threads::{min_task_rows, parallel_chunks};

use crate::conv::Layout;

/// Summing this many pixels before adding them to the total keeps the rounding error small.
const BLOCK_PIXELS: usize = 256;

/// The pixels that get a bias in one copy.
const BIAS_PIXELS: usize = 32;

/// Sets every pixel of images that have `pixels` each to `bias`, or to zero.
pub fn fill_channels(layout: Layout, pixels: usize, bias: Option<&[f32]>, images: &mut [f32]) {
    match (bias.filter(|_| !images.is_empty()), layout) {
        (None, _) => images.fill(0.0),
        (Some(bias), Layout::Nchw) => {
            for (plane, &value) in images.chunks_mut(pixels).zip(bias.iter().cycle()) {
                plane.fill(value);
            }
        }
        (Some(bias), Layout::Nhwc) => {
            // A copy for each pixel would cost more than a few channels do.
            let (block, rest) = images.split_at_mut(images.len().min(BIAS_PIXELS * bias.len()));
            block.chunks_mut(bias.len()).for_each(|pixel| pixel.copy_from_slice(bias));
            rest.chunks_mut(block.len()).for_each(|to| to.copy_from_slice(&block[..to.len()]));
        }
    }
}

/// Sums each channel of images that have `pixels` each, which gives the gradient of a bias.
pub fn sum_channels(layout: Layout, pixels: usize, images: &[f32], sums: &mut [f32]) {
    sums.fill(0.0);
    if images.is_empty() {
        return;
    }
    let channels = sums.len();
    assert!(images.len().is_multiple_of(channels * pixels), "wrong length for the images");
    let min_channels = 2 * min_task_rows(images.len() / channels);
    match layout {
        Layout::Nchw => parallel_chunks(sums, 1, min_channels, |first, sums| {
            for image in images.chunks(channels * pixels) {
                dispatch!(|s| add_planes(s, &image[first * pixels..], pixels, sums));
            }
        }),
        Layout::Nhwc => {
            for block in images.chunks(BLOCK_PIXELS * channels) {
                dispatch!(|s| add_pixels(s, block, sums));
            }
        }
    }
}

#[inline(always)]
fn add_planes<S: Simd>(s: S, planes: &[f32], pixels: usize, sums: &mut [f32]) {
    for (sum, plane) in sums.iter_mut().zip(planes.chunks(pixels)) {
        let mut totals = [s.zero(); 4];
        let mut groups = plane.chunks_exact(4 * S::LANES);
        for group in &mut groups {
            for (index, total) in totals.iter_mut().enumerate() {
                *total = *total + s.load(&group[index * S::LANES..]);
            }
        }
        for values in groups.remainder().chunks(S::LANES) {
            totals[0] = totals[0] + s.load_partial(values);
        }
        *sum += ((totals[0] + totals[1]) + (totals[2] + totals[3])).sum();
    }
}

#[inline(always)]
fn add_pixels<S: Simd>(s: S, pixels: &[f32], sums: &mut [f32]) {
    let channels = sums.len();
    for (index, sums) in sums.chunks_mut(S::LANES).enumerate() {
        let mut total = s.zero();
        for pixel in pixels.chunks_exact(channels) {
            total = total + s.load_partial(&pixel[index * S::LANES..]);
        }
        (total + s.load_partial(sums)).store_partial(sums);
    }
}
