//! The gradient of the input, which is also the transposed convolution.
//!
//! In general the output's gradient times the filter gives the gradient of each patch, and col2im adds
//! those to the image. With a stride of one it is also a forward convolution with the flipped filter,
//! which may take Winograd's method. Dumoulin and Visin derive both in "A guide to convolution
//! arithmetic for deep learning".

use std::ops::Range;

use doppio_gemm::transpose::{transpose, transpose_strided};
use doppio_gemm::{
    Bias, Epilogue, Finiteness, MIN_TASK_PRODUCTS, Matrix, gemm_packed, pack, skipping,
};
use doppio_simd::cache::l2_floats;
use doppio_simd::dispatch;
use doppio_threads::{parallel_chunks, with_scratch};

use super::depthwise;
use super::layout::{read_channels_last, write_channels_last};
use super::patches::Patches;
use super::sizes::Sizes;
use crate::channels::fill_channels;
use crate::conv::{Conv2d, Filter, Layout, Window, Winograd, conv2d_nchw, conv2d_nhwc};
use crate::conv_planar;

/// Enough pixels to repay fetching the filter.
const MIN_BLOCK_PIXELS: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Method {
    /// The output's gradient times the filter gives patches, which are added to the image.
    Dense,
    /// The same, skipping zeros.
    Sparse,
    /// The same, with vectors along the lines of the image.
    Planar,
    Depthwise,
    /// A forward convolution with the filter flipped.
    Forward(Option<Winograd>),
}

/// A plan for the gradient of a convolution's input.
#[derive(Clone, Copy, Debug)]
pub struct InputGradient {
    sizes: Sizes,
    pub(super) method: Method,
}

impl InputGradient {
    /// Chooses the fastest way for this shape and a gradient like `dy`. All operands have `layout`.
    pub fn new(conv: &Conv2d, layout: Layout, dy: &[f32]) -> Self {
        let sizes = Sizes::new(conv, layout);
        let forward = as_forward(&sizes).map(|forward| forward.winograd());
        let method = if layout == Layout::Nchw && conv_planar::pointwise::suits(conv) {
            Method::Planar
        } else if let Some(winograd) = forward.filter(|form| form.is_some() || conv.groups > 1) {
            // The products of a group are too small to repay making patches.
            Method::Forward(winograd)
        } else if conv.filter().is_depthwise() {
            Method::Depthwise
        } else if sizes.skips_zeros(dy) {
            Method::Sparse
        } else if conv_planar::suits_gradient(conv) {
            Method::Planar
        } else {
            Method::Dense
        };
        Self { sizes, method }
    }

    /// Plans whose kinds and filter shapes are equal can share a prepared filter.
    pub fn kind(&self) -> impl std::hash::Hash + use<> {
        (self.method, self.sizes.layout == Layout::Nchw)
    }

    /// The length of the prepared filter.
    pub fn filter_len(&self) -> usize {
        let sizes = &self.sizes;
        let outputs = self.sizes.conv.out_channels;
        match self.method {
            Method::Dense => outputs * sizes.columns(false),
            Method::Sparse => outputs * sizes.stride(true),
            Method::Planar | Method::Depthwise => sizes.filter_len(),
            Method::Forward(None) => self.forward_conv().filter().packed_len(),
            Method::Forward(Some(winograd)) => winograd.filter_len(&self.forward_conv().filter()),
        }
    }

    /// Prepares the raw filter into [`Self::filter_len`] elements, best aligned to 64 bytes.
    pub fn prepare(&self, raw: &[f32], prepared: &mut [f32]) {
        let Sizes { conv, patch_len, group_outputs, .. } = self.sizes;
        assert_eq!([raw.len(), prepared.len()], [self.sizes.filter_len(), self.filter_len()]);
        if raw.is_empty() {
            return;
        }
        match self.method {
            Method::Planar | Method::Depthwise => {
                transpose(raw, conv.out_channels, patch_len, prepared);
            }
            Method::Sparse => self.copy_as_patches(raw, prepared),
            Method::Dense => with_scratch(raw.len(), |rows| {
                self.copy_as_patches(raw, rows);
                let packed = prepared.chunks_mut(prepared.len() / conv.groups);
                for (rows, packed) in rows.chunks(group_outputs * patch_len).zip(packed) {
                    pack(Matrix::new(rows, group_outputs, patch_len), packed);
                }
            }),
            Method::Forward(None) => self.pack_flipped(raw, prepared),
            Method::Forward(Some(winograd)) => {
                let shape = self.forward_conv().filter();
                with_scratch(shape.packed_len(), |packed| {
                    self.pack_flipped(raw, packed);
                    winograd.transform_filter(&shape, packed, prepared);
                });
            }
        }
    }

    /// Writes the gradient, plus a `bias` for each channel, into `dx`.
    pub fn compute(&self, dy: &[f32], prepared: &[f32], bias: Option<&[f32]>, dx: &mut [f32]) {
        let Sizes { ref conv, layout, in_pixels, out_pixels, .. } = self.sizes;
        self.sizes.check_images(dx, dy);
        assert_eq!(prepared.len(), self.filter_len(), "wrong length for the prepared filter");
        if dx.is_empty() || dy.is_empty() {
            return fill_channels(layout, in_pixels, bias, dx);
        }
        match self.method {
            Method::Planar => conv_planar::input_gradient(conv, layout, dy, prepared, bias, dx),
            Method::Forward(winograd) => {
                let flipped = self.forward_conv();
                let filter = winograd
                    .map_or(Filter::Packed(prepared, Finiteness::Unknown), |form| {
                        Filter::Winograd(form, prepared)
                    });
                let epilogue =
                    Epilogue { bias: bias.map_or(Bias::None, Bias::Columns), ..Epilogue::ASSIGN };
                match layout {
                    Layout::Nchw => conv2d_nchw(&flipped, dy, filter, dx, &epilogue),
                    Layout::Nhwc => {
                        conv2d_nhwc(&flipped, dy, filter, dx, conv.in_channels, &epilogue)
                    }
                }
            }
            _ => read_channels_last(layout, [conv.out_channels, out_pixels], dy, |dy| {
                write_channels_last(layout, [conv.in_channels, in_pixels], dx, |dx| {
                    self.compute_channels_last(dy, prepared, bias, dx);
                });
            }),
        }
    }

    fn forward_conv(&self) -> Conv2d {
        as_forward(&self.sizes).expect("the method is chosen only for such a convolution")
    }

    /// Fills a row for each output channel, whatever the length of the rows.
    fn copy_as_patches(&self, raw: &[f32], rows: &mut [f32]) {
        let len = self.sizes.patch_len;
        let stride = rows.len() / self.sizes.conv.out_channels;
        for (raw, row) in raw.chunks(len).zip(rows.chunks_mut(stride)) {
            self.sizes.copy_to_patch_order(raw, row);
            row[len..].fill(0.0);
        }
    }

    /// Packs the filter with its input and output channels swapped, and its taps reversed.
    fn pack_flipped(&self, raw: &[f32], packed: &mut [f32]) {
        let Sizes { taps, patch_len, group_inputs: inputs, group_outputs: outputs, .. } =
            self.sizes;
        with_scratch(raw.len(), |flipped| {
            let rows = &mut packed[..raw.len()];
            self.copy_as_patches(raw, rows);
            let len = outputs * patch_len;
            for (rows, flipped) in rows.chunks(len).zip(flipped.chunks_mut(len)) {
                for tap in 0..taps {
                    let from = &rows[tap * inputs..];
                    let to = &mut flipped[(taps - 1 - tap) * outputs..];
                    transpose_strided(from, patch_len, outputs, inputs, to, taps * outputs);
                }
            }
            self.forward_conv().filter().pack(flipped, Layout::Nhwc, packed);
        });
    }

    /// Each task owns some lines of the input, and computes all the patches that reach them.
    fn compute_channels_last(
        &self,
        dy: &[f32],
        prepared: &[f32],
        bias: Option<&[f32]>,
        dx: &mut [f32],
    ) {
        let sizes = &self.sizes;
        let [height, width] = sizes.conv.input;
        let min_pixels = MIN_BLOCK_PIXELS.max(MIN_TASK_PRODUCTS / sizes.filter_len());
        // Two tasks both compute the patches across their border, unless that is between images.
        let min_lines = height
            .min(sizes.conv.window.span(0).saturating_mul(8))
            .max(min_pixels.saturating_mul(height) / sizes.out_pixels);
        let line_len = width * sizes.conv.in_channels;
        let finiteness = if self.method == Method::Sparse {
            Finiteness::of(prepared)
        } else {
            Finiteness::Unknown
        };
        parallel_chunks(dx, line_len, min_lines, |first, dx| {
            fill_channels(Layout::Nhwc, sizes.in_pixels, bias, dx);
            let lines = first..first + dx.len() / line_len;
            let pixels = self.pixels_reaching(&lines);
            if self.method == Method::Depthwise {
                dispatch!(|s| depthwise::add_input_gradient(
                    s,
                    sizes,
                    [prepared, dy],
                    pixels,
                    lines,
                    dx
                ));
            } else {
                self.add_patches([prepared, dy], finiteness, pixels, lines, dx);
            }
        });
    }

    /// The output pixels whose windows may reach these input lines, through the whole batch.
    fn pixels_reaching(&self, lines: &Range<usize>) -> Range<usize> {
        let Sizes { conv: Conv2d { input: [height, _], window, .. }, output, .. } = self.sizes;
        let first_at_or_below = |line: usize, padded_y: usize| {
            (line / height * output[0] + output[0].min(padded_y.div_ceil(window.stride[0])))
                * output[1]
        };
        let first = lines.start;
        let last = lines.end - 1;
        let top = (first % height + window.pads[0] + 1).saturating_sub(window.span(0));
        first_at_or_below(first, top)..first_at_or_below(last, last % height + window.pads[0] + 1)
    }

    fn add_patches(
        &self,
        [prepared, dy]: [&[f32]; 2],
        finiteness: Finiteness,
        pixels: Range<usize>,
        lines: Range<usize>,
        dx: &mut [f32],
    ) {
        let sizes = &self.sizes;
        let sparse = self.method == Method::Sparse;
        let n = sizes.columns(sparse);
        let stride = sizes.stride(sparse);
        let k = sizes.group_outputs;
        let dy_stride = sizes.conv.out_channels;
        let mc = MIN_BLOCK_PIXELS.max(l2_floats() / 4 / stride);
        with_scratch(mc.min(pixels.len()) * stride, |patches| {
            // Blocks start at the same pixels in any task, so sums keep their order.
            for block in pixels.start / mc..pixels.end.div_ceil(mc) {
                let pixels = pixels.start.max(block * mc)..pixels.end.min((block + 1) * mc);
                let groups = prepared.chunks(prepared.len() / sizes.conv.groups).enumerate();
                for (group, filter) in groups.filter(|_| !pixels.is_empty()) {
                    let a = &dy[pixels.start * dy_stride + group * k..];
                    let a = Matrix::strided(a, pixels.len(), k, dy_stride, 1);
                    if sparse {
                        let filter = Matrix::strided(filter, k, n, stride, 1);
                        skipping::gemm_in_place(
                            a,
                            filter,
                            finiteness,
                            patches,
                            stride,
                            &Epilogue::ASSIGN,
                        );
                    } else {
                        gemm_packed(a, filter, finiteness, n, patches, stride, &Epilogue::ASSIGN);
                    }
                    let block = Patches { sizes, group, pixels: pixels.clone(), stride };
                    block.scatter(patches, lines.clone(), dx);
                }
            }
        });
    }
}

/// The forward convolution that gives the gradient, if the window moves one pixel at a time.
fn as_forward(sizes: &Sizes) -> Option<Conv2d> {
    let conv = &sizes.conv;
    let window = sizes.conv.window;
    if window.stride != [1, 1] || sizes.out_pixels == 0 {
        return None;
    }
    let pad = |side: usize| (window.span(side % 2) - 1).checked_sub(window.pads[side]);
    Some(Conv2d {
        input: sizes.output,
        in_channels: conv.out_channels,
        out_channels: conv.in_channels,
        window: Window { pads: [pad(0)?, pad(1)?, pad(2)?, pad(3)?], ..window },
        ..*conv
    })
}
