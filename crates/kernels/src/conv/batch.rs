//! Cutting a batch at the borders of its images.

use std::ops::Range;

/// The images that a range of pixels reaches, each with its own part of the range. The range counts
/// through the batch, and each part from the start of its image, which has `image_pixels`.
#[inline]
pub(crate) fn image_parts(
    pixels: Range<usize>,
    image_pixels: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    (pixels.start / image_pixels..pixels.end.div_ceil(image_pixels)).map(move |image| {
        let first = image * image_pixels;
        (image, pixels.start.saturating_sub(first)..image_pixels.min(pixels.end - first))
    })
}

/// Whether threads that take whole images would all have about as much to do.
pub(crate) fn divides_evenly(batch: usize, threads: usize) -> bool {
    batch.is_multiple_of(threads) || batch >= 4 * threads
}
