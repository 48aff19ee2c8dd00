//! The sizes of a convolution's matrix of patches, and the order of its columns.

use doppio_gemm::transpose::transpose;
use doppio_gemm::{skipping, tile_shape};
use doppio_simd::cache::odd_lines;

use crate::conv::{Conv2d, Layout, volume};

/// A convolution with the sizes that follow from it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) conv: Conv2d,
    pub(super) layout: Layout,
    pub(super) output: [usize; 2],
    /// Of one input image.
    pub(super) in_pixels: usize,
    /// Of one output image.
    pub(super) out_pixels: usize,
    pub(super) taps: usize,
    pub(super) group_inputs: usize,
    pub(super) group_outputs: usize,
    /// The elements of one patch: each tap, with the channels of one group.
    pub(super) patch_len: usize,
}

impl Sizes {
    pub(super) fn new(conv: &Conv2d, layout: Layout) -> Self {
        let channels = [conv.in_channels, conv.out_channels];
        assert!(channels.iter().all(|count| count % conv.groups == 0), "uneven groups");
        let [group_inputs, group_outputs] = channels.map(|count| count / conv.groups);
        let output = conv.output();
        let taps = volume(&conv.window.kernel);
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

    pub(super) fn check_images(&self, input: &[f32], output: &[f32]) {
        let Conv2d { batch, in_channels, out_channels, .. } = self.conv;
        assert_eq!(
            input.len(),
            volume(&[batch, in_channels, self.in_pixels]),
            "wrong input length"
        );
        let output_len = volume(&[batch, out_channels, self.out_pixels]);
        assert_eq!(output.len(), output_len, "wrong output length");
    }

    pub(super) fn filter_len(&self) -> usize {
        self.conv.out_channels.saturating_mul(self.patch_len)
    }

    /// Whether a sample of `dy` has so many zeros that skipping them beats a dense product. Max
    /// pooling and rectifiers pass no gradient to most of their inputs.
    pub(super) fn skips_zeros(&self, dy: &[f32]) -> bool {
        const SAMPLES: usize = 512;
        // Both costs are in multiply-adds of a dense product.
        const PRODUCT_COST: usize = 2;
        const TEST_COST: usize = 32;
        if self.patch_len <= TEST_COST || dy.is_empty() {
            return false;
        }
        let sample = dy.iter().step_by((dy.len() / SAMPLES) | 1);
        let all = sample.len();
        let used = sample.filter(|&&value| value != 0.0).count();
        volume(&[used, self.columns(true), PRODUCT_COST])
            < volume(&[all, self.patch_len - TEST_COST])
    }

    /// The columns that a product computes: those of a patch, and a few that make it regular.
    pub(super) fn columns(&self, sparse: bool) -> usize {
        let unit = if sparse { skipping::nc() } else { tile_shape().lanes };
        self.patch_len.next_multiple_of(unit)
    }

    /// The distance between rows of patches. It leaves room for a vector at any column.
    pub(super) fn stride(&self, sparse: bool) -> usize {
        odd_lines(self.columns(sparse).max(self.patch_len + tile_shape().lanes - 1))
    }

    /// Copies one output channel of a raw filter to the order of a patch.
    pub(super) fn copy_to_patch_order(&self, raw: &[f32], patch: &mut [f32]) {
        self.reorder(raw, [self.group_inputs, self.taps], patch);
    }

    /// The reverse of [`Self::copy_to_patch_order`].
    pub(super) fn copy_to_filter_order(&self, patch: &[f32], raw: &mut [f32]) {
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
