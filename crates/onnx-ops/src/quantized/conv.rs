//! Convolution of bytes, in any number of dimensions.
//!
//! Each image first becomes channels-last, so that a tap of a window is one run of memory. Blocks of
//! windows are then the rows of a matrix product (im2col). A depthwise filter needs no product.

use doppio_kernels::gemm::int8::{RhsShape, tile_shape};
use doppio_kernels::transpose::transpose;
use doppio_threads::{min_task_rows, parallel_chunks};

use super::bytes::{BLOCK_ROWS, Codes, MIN_TASK_PRODUCTS, multiply_block, packed_parts};
use crate::convnet::conv::{Layer, groups};
use crate::convnet::window::{Taps, Window, split_image};
use crate::prelude::*;
use crate::support::sizes::{shaped, size_dims, sizes};

register_operator! {
    ConvInteger = |node| {
        let operands = [node.input(0)?, node.input(1)?];
        integer_conv(node, operands, [node.optional_input(2), node.optional_input(3)], None)
    }, inputs: 2..=4;
}

/// The convolution of two operands less their zero points, in 32-bit integers.
pub(super) fn integer_conv(
    node: &mut Node,
    [x, filter]: [Value; 2],
    zero_points: [Option<Value>; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let groups = groups(node)?;
    let [x_zero, filter_zero] = zero_points.map(|given| given.unwrap_or_else(|| node.absent()));
    let packed = node.run(PackIntegerFilter { groups }, &[filter, filter_zero]);
    let mut inputs = vec![x, x_zero, packed, node.op("Shape", &[filter])?];
    inputs.extend(bias);
    Ok(node.run(ConvInteger { window: Window::new(node)?, groups }, &inputs))
}

/// `filter[, zero points] → packed`. There may be a zero point for each output channel.
///
/// A depthwise filter becomes `[taps, channels]`, and any other a matrix for each group.
#[derive(Debug)]
struct PackIntegerFilter {
    groups: usize,
}

impl Routine for PackIntegerFilter {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(DType::I32)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let (channels, depth, kernel) = split_image(inputs.tensor(0)?.shape())?;
        let groups = self.groups;
        ensure!(
            channels.is_multiple_of(groups),
            "{channels} channels do not divide into {groups} groups"
        );
        let taps: usize = kernel.iter().product();
        let filter = Codes::new(inputs, &[channels])?;
        let weight = |channel: usize, row: usize| {
            filter.centering(channel)(
                filter.bytes[(channel * depth + row % depth) * taps + row / depth],
            )
        };
        let shape = RhsShape { k: taps * depth, n: channels / groups };
        if [depth, shape.n] == [1, 1] {
            let packed = outputs[0].tensor_mut().resized::<i32>(&[taps, channels])?;
            (0..)
                .zip(packed)
                .for_each(|(at, packed)| *packed = weight(at % channels, at / channels).into());
            return Ok(());
        }
        for (group, packed) in packed_parts(&mut outputs[0], groups, shape)?.enumerate() {
            shape.pack(packed, |row, column| weight(group * shape.n + column, row));
        }
        Ok(())
    }
}

/// `x, zero point, packed filter, the shape of the filter[, bias] → y`.
#[derive(Debug)]
pub(super) struct ConvInteger {
    pub(super) window: Window,
    pub(super) groups: usize,
}

/// `image` and `sums` are channels-last, and the products are added to the latter.
fn convolve_depthwise(layer: &Layer, image: &[i16], filter: &[i32], sums: &mut [i32]) {
    let channels = layer.groups;
    parallel_chunks(sums, channels, min_task_rows(filter.len()), |first, sums| {
        let mut taps = Taps::new(&layer.axes);
        for (pixel, sums) in (first..).zip(sums.chunks_mut(channels)) {
            for tap in taps.of(pixel) {
                let pairs =
                    image[tap.pixel * channels..].iter().zip(&filter[tap.element * channels..]);
                for (sum, (&x, &weight)) in sums.iter_mut().zip(pairs) {
                    *sum = sum.wrapping_add(i32::from(x) * i32::from(weight as i16));
                }
            }
        }
    });
}

/// Like [`convolve_depthwise`], for any other filter.
fn convolve_groups(layer: &Layer, image: &[i16], packed: &[i32], sums: &mut [i32]) {
    let [depth, width] = layer.group_channels;
    let [in_channels, out_channels] = layer.group_channels.map(|channels| channels * layer.groups);
    let shape = RhsShape { k: layer.pixels()[1] * depth, n: width };
    let mr = tile_shape().mr;
    let min_strips = MIN_TASK_PRODUCTS.div_ceil(mr * out_channels * shape.k);
    parallel_chunks(sums, mr * out_channels, min_strips, |strip, sums| {
        let mut taps = Taps::new(&layer.axes);
        for (block, sums) in sums.chunks_mut(BLOCK_ROWS * out_channels).enumerate() {
            for (group, packed) in packed.chunks(shape.packed_len()).enumerate() {
                let fill = |row: usize, window: &mut [i16]| {
                    window.fill(0);
                    for tap in taps.of(strip * mr + block * BLOCK_ROWS + row) {
                        let pixel = &image[tap.pixel * in_channels + group * depth..][..depth];
                        window[tap.element * depth..][..depth].copy_from_slice(pixel);
                    }
                };
                multiply_block(shape, packed, sums.len() / out_channels, fill, |row, products| {
                    let sums = sums[row * out_channels + group * width..].iter_mut();
                    sums.zip(products).for_each(|(sum, &product)| *sum = sum.wrapping_add(product));
                });
            }
        }
    });
}

impl Routine for ConvInteger {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let filter = shaped(None, size_dims(inputs[3]));
        vec![shaped(DType::I32, self.window.convolved_dims(inputs[0], &filter))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let layer =
            Layer::new(&self.window, self.groups, inputs.tensor(0)?.shape(), &sizes(inputs, 3)?)?;
        let [in_channels, out_channels] =
            layer.group_channels.map(|channels| channels * self.groups);
        let x = Codes::new(inputs, &[])?;
        let packed = inputs.tensor(2)?.data::<i32>()?;
        let bias = inputs.optional(4)?;
        bias.map_or(Ok(()), |bias| bias.expect_len(out_channels)).context("the bias")?;
        let bias = bias.map(Tensor::data::<i32>).transpose().context("the bias")?;
        let y = outputs[0].tensor_mut().resized::<i32>(&layer.output_shape())?;
        if y.is_empty() {
            return Ok(());
        }

        let [in_pixels, _, out_pixels] = layer.pixels();
        let [mut image, mut sums] = <[Tensor; 2]>::default();
        let image = image.resized::<i16>(&[in_pixels, in_channels])?;
        let sums = sums.resized::<i32>(&[out_pixels, out_channels])?;
        let center = x.centering(0);
        for (index, y) in y.chunks_mut(sums.len()).enumerate() {
            let planes = &x.bytes[index * image.len()..];
            for (pixel, channels) in image.chunks_mut(in_channels.max(1)).enumerate() {
                let bytes = planes[pixel..].iter().step_by(in_pixels);
                channels.iter_mut().zip(bytes).for_each(|(to, &byte)| *to = center(byte));
            }
            match bias {
                Some(bias) => {
                    sums.chunks_mut(out_channels).for_each(|sums| sums.copy_from_slice(bias))
                }
                None => sums.fill(0),
            }
            match layer.group_channels {
                [0, _] => {}
                [1, 1] => convolve_depthwise(&layer, image, packed, sums),
                _ => convolve_groups(&layer, image, packed, sums),
            }
            transpose(
                bytemuck::cast_slice(sums),
                out_pixels,
                out_channels,
                bytemuck::cast_slice_mut(y),
            );
        }
        Ok(())
    }
}
