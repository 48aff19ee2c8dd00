//! Giving a batch of images the NHWC layout for the length of a call.

use doppio_gemm::transpose::transpose;
use doppio_threads::{min_task_rows, parallel_chunks, with_scratch};

use crate::conv::Layout;

/// Calls `work` with the images in NHWC order.
pub(crate) fn read_channels_last(
    layout: Layout,
    [channels, pixels]: [usize; 2],
    images: &[f32],
    work: impl FnOnce(&[f32]),
) {
    if layout == Layout::Nhwc || channels == 1 || pixels == 1 {
        return work(images);
    }
    with_scratch(images.len(), |nhwc| {
        transpose_each(images, [channels, pixels], nhwc);
        work(nhwc);
    });
}

/// Fills the images with what `fill` writes in NHWC order.
pub(crate) fn write_channels_last(
    layout: Layout,
    [channels, pixels]: [usize; 2],
    images: &mut [f32],
    fill: impl FnOnce(&mut [f32]),
) {
    if layout == Layout::Nhwc || channels == 1 || pixels == 1 {
        return fill(images);
    }
    with_scratch(images.len(), |nhwc| {
        fill(nhwc);
        transpose_each(nhwc, [pixels, channels], images);
    });
}

fn transpose_each(from: &[f32], [rows, columns]: [usize; 2], to: &mut [f32]) {
    let len = rows * columns;
    parallel_chunks(to, len, min_task_rows(len), |first, to| {
        for (from, to) in from[first * len..].chunks(len).zip(to.chunks_mut(len)) {
            transpose(from, rows, columns, to);
        }
    });
}
