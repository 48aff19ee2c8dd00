//! The gradients of a two-dimensional convolution, in either layout.
//!
//! Both are products with the matrix of patches, which has a row for each output pixel and holds
//! what the filter covers there. Only a few of its rows exist at a time. Results do not depend on
//! the number of threads. Every function panics if shapes and slices disagree.

mod channels;
mod depthwise;
mod filter;
mod input;
mod patches;
#[cfg(test)]
mod tests;

pub use channels::{fill_channels, sum_channels};
pub use filter::filter_gradient;
pub use input::InputGradient;
pub(crate) use patches::positions_inside;

use crate::conv::{Conv2d, Layout, volume};
use crate::gemm::skipping;
use crate::gemm::tile::Widths;
use crate::simd::MAX_LANES;
use crate::transpose::transpose;

/// A convolution with the sizes that follow from it.
#[derive(Clone, Copy, Debug)]
struct Sizes {
    conv: Conv2d,
    layout: Layout,
    output: [usize; 2],
    /// Of one input image.
    in_pixels: usize,
    /// Of one output image.
    out_pixels: usize,
    taps: usize,
    group_inputs: usize,
    group_outputs: usize,
    /// The elements of one patch: each tap, with the channels of one group.
    patch_len: usize,
}

impl Sizes {
    fn new(conv: &Conv2d, layout: Layout) -> Self {
        let channels = [conv.in_channels, conv.out_channels];
        assert!(channels.iter().all(|count| count % conv.groups == 0), "uneven groups");
        let [group_inputs, group_outputs] = channels.map(|count| count / conv.groups);
        let (output, taps) = (conv.output(), volume(&conv.window.kernel));
        Self {
            conv: *conv,
            layout,
            output,
            in_pixels: volume(&conv.input),
            out_pixels: volume(&output),
            taps,
            group_inputs,
            group_outputs,
            patch_len: taps.saturating_mul(group_inputs),
        }
    }

    fn check_images(&self, input: &[f32], output: &[f32]) {
        let Conv2d { batch, in_channels, out_channels, .. } = self.conv;
        assert_eq!(
            input.len(),
            volume(&[batch, in_channels, self.in_pixels]),
            "wrong input length"
        );
        let output_len = volume(&[batch, out_channels, self.out_pixels]);
        assert_eq!(output.len(), output_len, "wrong output length");
    }

    fn filter_len(&self) -> usize {
        self.conv.out_channels.saturating_mul(self.patch_len)
    }

    fn is_depthwise(&self) -> bool {
        self.conv.groups > 1 && self.group_inputs == 1 && self.group_outputs == 1
    }

    /// Whether a sample of `dy` has so many zeros that skipping them beats a dense product. Max
    /// pooling and rectifiers pass no gradient to most of their inputs.
    fn skips_zeros(&self, dy: &[f32]) -> bool {
        const SAMPLES: usize = 512;
        // Both costs are in multiply-adds of a dense product.
        const PRODUCT_COST: usize = 2;
        const TEST_COST: usize = 32;
        if self.patch_len <= TEST_COST || dy.is_empty() {
            return false;
        }
        let sample = dy.iter().step_by((dy.len() / SAMPLES) | 1);
        let (all, used) = (sample.len(), sample.filter(|&&value| value != 0.0).count());
        volume(&[used, self.columns(true), PRODUCT_COST])
            < volume(&[all, self.patch_len - TEST_COST])
    }

    /// The columns that a product computes: those of a patch, and a few that make it regular.
    fn columns(&self, sparse: bool) -> usize {
        let unit = if sparse { skipping::block_width() } else { Widths::current().lanes };
        self.patch_len.next_multiple_of(unit)
    }

    /// The distance between rows of patches. It leaves room for a vector at any column, and is an
    /// odd number of cache lines, so that the rows do not compete for a few sets of the cache.
    fn stride(&self, sparse: bool) -> usize {
        let len = self.columns(sparse).max(self.patch_len + Widths::current().lanes - 1);
        (len.div_ceil(MAX_LANES) | 1) * MAX_LANES
    }

    /// Copies one output channel of a raw filter to the order of a patch.
    fn copy_to_patch_order(&self, raw: &[f32], patch: &mut [f32]) {
        self.reorder(raw, [self.group_inputs, self.taps], patch);
    }

    /// The reverse of [`Self::copy_to_patch_order`].
    fn copy_to_filter_order(&self, patch: &[f32], raw: &mut [f32]) {
        self.reorder(patch, [self.taps, self.group_inputs], raw);
    }

    fn reorder(&self, from: &[f32], [rows, columns]: [usize; 2], to: &mut [f32]) {
        if self.layout == Layout::Nhwc || rows == 1 || columns == 1 {
            to[..self.patch_len].copy_from_slice(&from[..self.patch_len]);
        } else {
            transpose(from, rows, columns, to);
        }
    }
}
