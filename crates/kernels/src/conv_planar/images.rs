//! Loops over images and lines that both planar methods use.

use doppio_gemm::MIN_TASK_PRODUCTS;
use doppio_threads::{free_threads, parallel_chunks};

use crate::conv::batch::divides_evenly;
use crate::conv::{Conv2d, volume};

/// The elements that one output reads, which is the K of a convolution.
pub(super) fn patch_len(conv: &Conv2d) -> usize {
    conv.filter().group_matrix()[0]
}

type ImageTask<'a> = dyn Fn(&[f32], &mut [f32]) + Sync + 'a;

/// Calls `task` in parallel with each image of `from` and that of `to`.
pub(super) fn for_each_image(conv: &Conv2d, from: &[f32], to: &mut [f32], task: &ImageTask) {
    if to.is_empty() {
        return;
    }
    let from_len = from.len() / conv.batch;
    let to_len = to.len() / conv.batch;
    let products = volume(&[volume(&conv.output()), conv.out_channels, patch_len(conv)]);
    // With too few images, the threads share each product instead.
    let is_even = divides_evenly(conv.batch, free_threads());
    let min_images = if is_even { MIN_TASK_PRODUCTS / products.max(1) } else { conv.batch };
    parallel_chunks(to, to_len, min_images, |first, to| {
        for (image, to) in (first..).zip(to.chunks_mut(to_len)) {
            task(&from[image * from_len..][..from_len], to);
        }
    });
}

/// Fills a run, which is not empty, with elements that lie `stride` apart.
#[inline(always)]
pub(super) fn copy_every(stride: usize, from: &[f32], to: &mut [f32]) {
    if stride == 2 {
        // A stride that the compiler knows becomes shuffles.
        to.iter_mut().zip(from.as_chunks::<2>().0).for_each(|(to, pair)| *to = pair[0]);
        to[to.len() - 1] = from[2 * (to.len() - 1)];
    } else {
        to.iter_mut().zip(from.iter().step_by(stride)).for_each(|(to, from)| *to = *from);
    }
}
