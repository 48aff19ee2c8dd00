//! Operators on the patches that a window covers as it slides over an image.

use doppio_kernels::conv::volume;

use super::stencil::{Stencil, inside, linear};
use super::unravel;
use crate::prelude::*;
use crate::support::buffers::{resized, zeros};
use crate::support::numbers::{floats, store_floats};
use crate::support::rearrange::reshape;
use crate::support::sizes::{of_rank, sizes};

register_operator! {
    Col2Im = |node| node.apply(Col2Im(Sliding::new(node)?)), inputs: 3;
    DeformConv = deform_conv, inputs: 3..=5, widens_halves: true;
}

/// How a window moves. An empty list stands for the defaults.
#[derive(Debug)]
struct Sliding {
    strides: Vec<usize>,
    dilations: Vec<usize>,
    pads: Vec<usize>,
}

/// A window on one axis.
#[derive(Clone, Copy)]
struct Axis {
    stride: usize,
    dilation: usize,
    pad: usize,
    positions: usize,
}

impl Axis {
    /// The pixel under a tap, counted from the start of the padding.
    fn padded_pixel(self, position: usize, tap: usize) -> usize {
        position * self.stride + tap * self.dilation
    }
}

impl Sliding {
    fn new(node: &Node) -> Result<Self> {
        Ok(Self {
            strides: node.attr_or("strides", Vec::new())?,
            dilations: node.attr_or("dilations", Vec::new())?,
            pads: node.attr_or("pads", Vec::new())?,
        })
    }

    fn axes(&self, image: &[usize], kernel: &[usize]) -> Result<Vec<Axis>> {
        let rank = image.len();
        let lists = [(&self.strides, rank), (&self.dilations, rank), (&self.pads, 2 * rank)];
        ensure!(
            kernel.len() == rank && lists.iter().all(|(list, len)| [0, *len].contains(&list.len())),
            "expected a window, strides, dilations and pads for {rank} axes"
        );
        let on_axis = |axis: usize| {
            let stride = self.strides.get(axis).copied().unwrap_or(1);
            let dilation = self.dilations.get(axis).copied().unwrap_or(1);
            let [pad, after] =
                [axis, rank + axis].map(|at| self.pads.get(at).copied().unwrap_or(0));
            let padded = image[axis].checked_add(pad)?.checked_add(after)?;
            let span = kernel[axis].checked_sub(1)?.checked_mul(dilation)?.checked_add(1)?;
            let positions = padded.checked_sub(span)?.checked_div(stride)? + 1;
            Some(Axis { stride, dilation, pad, positions })
        };
        let axes = (0..rank).map(on_axis).collect::<Option<_>>();
        axes.with_context(|| format!("a window of {kernel:?} cannot slide over {image:?}"))
    }
}

/// `patches, image, window → images`: the sum of the patches, each at its place.
#[derive(Debug)]
struct Col2Im(Sliding);

impl Routine for Col2Im {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let rank = inputs[1].elements.as_ref().map(|image| image.len() + 2);
        vec![of_rank(inputs[0].dtype, rank)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let image = sizes(inputs, 1)?;
        let kernel = sizes(inputs, 2)?;
        let axes = self.0.axes(&image, &kernel)?;
        let grid = Shape::from_iter(axes.iter().map(|axis| axis.positions));
        let taps = volume(&kernel);
        let positions = volume(&grid);
        let (batch, channels) = match *x.shape() {
            [batch, rows, len] if rows.is_multiple_of(taps) && len == positions => {
                (batch, rows / taps)
            }
            _ => bail!("expected {positions} patches of {taps} pixels a channel, found {x}"),
        };
        let y = resized(&mut outputs[0], x.dtype(), &[&[batch, channels], &image[..]].concat())?;
        let pixels = volume(&image);
        let pixel_under = |position: usize, tap: usize| {
            let mut pixel = 0;
            let mut stride = 1;
            for ((axis, position), (_, tap)) in unravel(position, &grid).zip(unravel(tap, &kernel))
            {
                let along = axes[axis].padded_pixel(position, tap).checked_sub(axes[axis].pad);
                pixel += along.filter(|&along| along < image[axis])? * stride;
                stride *= image[axis];
            }
            Some(pixel)
        };
        let mut sums = zeros::<f64>(y.len())?;
        for (row, values) in floats(x)?.chunks_exact(positions).enumerate() {
            cancellation_point(positions * ELEMENT_WORK);
            for (position, value) in values.iter().enumerate() {
                if let Some(pixel) = pixel_under(position, row % taps) {
                    sums[row / taps * pixels + pixel] += value;
                }
            }
        }
        store_floats(&sums, y)
    }
}

/// Dai and others' "Deformable Convolutional Networks". The sampled patches become the channels of an
/// image, which leaves an ordinary convolution of one pixel.
fn deform_conv(node: &mut Node) -> Result<Value> {
    let weight = node.input(1)?;
    let rank = node.rank(weight).context("the weight's rank must be known")?;
    ensure!((3..=8).contains(&rank), "expected a weight of 3 to 8 axes, found {rank}");
    let mask = node.optional_input(4).unwrap_or_else(|| node.absent());
    let sampler = DeformedPatches {
        sliding: Sliding::new(node)?,
        offset_groups: node.attr_or("offset_group", 1)?,
    };
    let patches = node.run(sampler, &[node.input(0)?, weight, node.input(2)?, mask]);
    let pointwise = reshape(node, weight, &[&[0, -1], &vec![1; rank - 2][..]].concat())?;
    let attributes = [
        ("group", node.attr_or("group", 1i64)?.into()),
        ("kernel_shape", vec![1i64; rank - 2].into()),
    ];
    let inputs = [Some(patches), Some(pointwise), node.optional_input(3)];
    Ok(node.op_many("Conv", &inputs, &attributes, 1)?[0])
}

/// `x, weight, offsets, mask? → patches`, with a channel for each tap of each channel of `x`.
#[derive(Debug)]
struct DeformedPatches {
    sliding: Sliding,
    offset_groups: usize,
}

impl Routine for DeformedPatches {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![of_rank(inputs[0].dtype, inputs[1].rank())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let weight = inputs.tensor(1)?;
        let (&[batch, channels, ref image @ ..], [_, _, kernel @ ..]) = (x.shape(), weight.shape())
        else {
            bail!("expected images and a filter, found {x} and {weight}")
        };
        let groups = self.offset_groups;
        ensure!(
            groups > 0 && channels.is_multiple_of(groups),
            "{channels} channels are not {groups} groups"
        );
        let axes = self.sliding.axes(image, kernel)?;
        let grid = Shape::from_iter(axes.iter().map(|axis| axis.positions));
        let taps = volume(kernel);
        let per_position = |rows: &[usize]| [&[batch, volume(rows)], &grid[..]].concat();
        let read = |tensor: &Tensor, what: &str, expected: Vec<usize>| {
            ensure!(
                tensor.shape() == expected,
                "expected {what} of shape {expected:?}, found {tensor}"
            );
            floats(tensor)
        };
        let offsets =
            read(inputs.tensor(2)?, "offsets", per_position(&[groups, taps, axes.len()]))?;
        let mask =
            inputs.optional(3)?.map(|mask| read(mask, "a mask", per_position(&[groups, taps])));
        let mask = mask.transpose()?;

        let y = resized(&mut outputs[0], x.dtype(), &per_position(&[channels, taps]))?;
        let images = floats(x)?;
        let pixels = volume(image);
        let positions = volume(&grid);
        let mut patches = zeros::<f64>(y.len())?;
        let mut stencil = Stencil::default();
        let mut start = vec![0.0; axes.len()];
        for point in 0..offsets.len() / axes.len() {
            let position = point % positions;
            let row = point / positions;
            let tap = row % taps;
            for ((axis, position), (_, tap)) in unravel(position, &grid).zip(unravel(tap, kernel)) {
                start[axis] = axes[axis].padded_pixel(position, tap) as f64 - axes[axis].pad as f64;
            }
            stencil.reset(mask.as_ref().map_or(1.0, |mask| mask[point]));
            for (axis, &size) in image.iter().enumerate() {
                let coordinate =
                    start[axis] + offsets[(row * axes.len() + axis) * positions + position];
                let inside = |(pixel, weight)| Some((inside(pixel, size)?, weight));
                stencil.add_axis(size, linear(coordinate).into_iter().filter_map(inside));
            }
            let group_channels = channels / groups;
            let first_plane = row / taps * group_channels;
            for plane in first_plane..first_plane + group_channels {
                patches[(plane * taps + tap) * positions + position] =
                    stencil.sample(&images[plane * pixels..]);
            }
        }
        store_floats(&patches, y)
    }
}
