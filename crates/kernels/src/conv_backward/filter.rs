//! The gradient of the filter: that of the output, channels by pixels, times the patches.
//!
//! K counts the pixels of the whole batch and dwarfs M and N, so the threads split K: each sums a part
//! of the pixels, and the partial sums are added in a fixed order.

use std::ops::Range;

use doppio_gemm::transpose::transpose;
use doppio_gemm::{Epilogue, Finiteness, MIN_TASK_PRODUCTS, Matrix, gemm, gemm_in_place, skipping};
use doppio_simd::cache::l2_floats;
use doppio_simd::dispatch;
use doppio_threads::{free_threads, parallel_chunks, pieces, share, with_scratch};

use super::depthwise;
use super::layout::read_channels_last;
use super::patches::Patches;
use super::sizes::Sizes;
use crate::conv::batch::image_parts;
use crate::conv::{Conv2d, Layout};
use crate::conv_planar::pointwise;

/// Enough pixels to repay reading and writing the sums, and few enough for a panel of them to
/// stay in the first-level cache.
const BLOCK_PIXELS: usize = 256;
/// Packing the patches pays only for more output channels than this.
const MAX_UNPACKED_ROWS: usize = 128;
const MAX_PARTS: usize = 16;
/// The memory for all partial sums together, in elements.
const MAX_PARTIAL_SUMS: usize = 1 << 21;

/// Writes the gradient of the raw filter. All three operands have `layout`.
pub fn filter_gradient(conv: &Conv2d, layout: Layout, x: &[f32], dy: &[f32], dw: &mut [f32]) {
    let sizes = &Sizes::new(conv, layout);
    sizes.check_images(x, dy);
    assert_eq!(dw.len(), sizes.filter_len(), "wrong length for the filter");
    if x.is_empty() || dy.is_empty() {
        return dw.fill(0.0);
    }
    if layout == Layout::Nchw && pointwise::suits(conv) {
        return pointwise::with_tapped_pixels(conv, x, |x| {
            let add = |pixels, sums: &mut [f32]| {
                pointwise::add_filter_gradient(conv, [x, dy], pixels, sums)
            };
            sum_over_pixels(sizes, dw.len(), &add, |sums| dw.copy_from_slice(sums));
        });
    }
    read_channels_last(layout, [conv.in_channels, sizes.in_pixels], x, |x| {
        if conv.filter().is_depthwise() {
            return read_channels_last(layout, [conv.out_channels, sizes.out_pixels], dy, |dy| {
                let add = |pixels: Range<usize>, sums: &mut [f32]| {
                    dispatch!(|s| depthwise::add_filter_gradient(s, sizes, [x, dy], pixels, sums));
                };
                sum_over_pixels(sizes, dw.len(), &add, |sums| {
                    transpose(sums, sizes.taps, conv.groups, dw);
                });
            });
        }
        let sparse = sizes.skips_zeros(dy) && Finiteness::of(x) == Finiteness::Finite;
        let add = |pixels, sums: &mut [f32]| add_products(sizes, sparse, [x, dy], pixels, sums);
        let stride = sizes.stride(sparse);
        sum_over_pixels(sizes, conv.out_channels * stride, &add, |sums| {
            for (sums, dw) in sums.chunks(stride).zip(dw.chunks_mut(sizes.patch_len)) {
                sizes.copy_to_filter_order(sums, dw);
            }
        });
    });
}

/// Calls `finish` with the `len` sums that `add` makes over all output pixels.
///
/// Threads sum parts of the pixels. The parts depend on the shape alone, and so does the result.
fn sum_over_pixels(
    sizes: &Sizes,
    len: usize,
    add: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
    finish: impl FnOnce(&[f32]),
) {
    let pixels = sizes.conv.batch * sizes.out_pixels;
    let worthwhile = pixels.saturating_mul(sizes.filter_len()) / MIN_TASK_PRODUCTS;
    let max_parts = worthwhile.min(pixels / BLOCK_PIXELS / 2).min(MAX_PARTIAL_SUMS / len);
    let parts = 1 << max_parts.clamp(1, MAX_PARTS).ilog2();
    with_scratch(parts * len, |sums: &mut [f32]| {
        // With too few parts, the threads share each product instead.
        let min_parts = if 2 * parts > free_threads() { 1 } else { parts };
        parallel_chunks(sums, len, min_parts, |first, sums| {
            for (part, sums) in (first..).zip(sums.chunks_mut(len)) {
                sums.fill(0.0);
                add(share(pixels, parts, part), sums);
            }
        });
        let (total, others) = sums.split_at_mut(len);
        for other in others.chunks(len) {
            total.iter_mut().zip(other).for_each(|(total, other)| *total += other);
        }
        finish(total);
    });
}

/// Adds the products of `pixels` to `sums`, which has a row like a patch for each output channel.
fn add_products(
    sizes: &Sizes,
    sparse: bool,
    [x, dy]: [&[f32]; 2],
    pixels: Range<usize>,
    sums: &mut [f32],
) {
    let n = sizes.columns(sparse);
    let stride = sizes.stride(sparse);
    let m = sizes.group_outputs;
    let kc = match m {
        _ if sparse => skipping::KC,
        ..=MAX_UNPACKED_ROWS => (l2_floats() / 4 / stride).clamp(BLOCK_PIXELS / 3, BLOCK_PIXELS),
        _ => BLOCK_PIXELS,
    };
    let kc = kc.min(pixels.len());
    with_scratch(kc * (stride + sizes.conv.out_channels), |scratch: &mut [f32]| {
        let (patches, by_channel) = scratch.split_at_mut(kc * stride);
        // The spare columns are multiplied too, which leftover subnormal numbers would slow.
        patches.chunks_mut(stride).for_each(|row| row[sizes.patch_len..].fill(0.0));
        for pixels in pieces(pixels, kc, 1) {
            let k = pixels.len();
            copy_by_channel(sizes, dy, pixels.clone(), by_channel);
            for (group, sums) in sums.chunks_mut(m * stride).enumerate() {
                Patches { sizes, group, pixels: pixels.clone(), stride }.gather(x, patches);
                let a = Matrix::new(&by_channel[group * m * k..], m, k);
                let b = Matrix::strided(patches, k, n, stride, 1);
                if sparse {
                    skipping::gemm_in_place(a, b, Finiteness::Finite, sums, stride, &Epilogue::ADD);
                } else if m <= MAX_UNPACKED_ROWS {
                    gemm_in_place(a, b, sums, stride, &Epilogue::ADD);
                } else {
                    gemm(a, b, sums, stride, &Epilogue::ADD);
                }
            }
        }
    });
}

/// Copies `pixels` of the output's gradient to a matrix with a row for each channel.
fn copy_by_channel(sizes: &Sizes, dy: &[f32], pixels: Range<usize>, to: &mut [f32]) {
    let channels = sizes.conv.out_channels;
    let plane = sizes.out_pixels;
    if sizes.layout == Layout::Nhwc {
        return transpose(&dy[pixels.start * channels..], pixels.len(), channels, to);
    }
    for (image, part) in image_parts(pixels.clone(), plane) {
        let column = image * plane + part.start - pixels.start;
        for (channel, row) in to.chunks_mut(pixels.len()).take(channels).enumerate() {
            let from = &dy[(image * channels + channel) * plane..];
            row[column..][..part.len()].copy_from_slice(&from[part.clone()]);
        }
    }
}
