//! Transposed convolution, which spreads each pixel over a window.

use doppio_signatures::convolution::{Axis, PadRule};

use super::conv::{Layer, groups};
use super::window::{MAX_TUNED_AXES, Window, image_shape, keys, size_list, split_image};
use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::sizes::any_sizes;

register_operator! {
    ConvTranspose = conv_transpose, inputs: 2..=3, widens_halves: true;
}

fn conv_transpose(node: &mut Node) -> Result<Value> {
    let inputs = node.inputs()?;
    let routine = AnyConvTranspose {
        window: Window::new(node)?,
        groups: groups(node)?,
        output_padding: size_list(node, "output_padding", 0)?,
        output_sizes: size_list(node, "output_shape", 0)?,
    };
    match routine.fixed_keys(node.fact(inputs[0]), node.fact(inputs[1])) {
        Some(config) => node.call("ConvTranspose", config.with("group", routine.groups)?, &inputs),
        None => Ok(node.run(routine, &inputs)),
    }
}

/// The keys of the tuned function, if it takes these axes.
fn tuned_keys(axes: &[Axis]) -> Option<FuncConfig> {
    let extra = |axis: &Axis| {
        let covered = (axis.output - 1) * axis.stride + axis.span();
        let extra = (axis.input + axis.pads[0] + axis.pads[1]).checked_sub(covered);
        extra.filter(|&extra| extra < axis.stride)
    };
    let extras = axes.iter().map(extra).collect::<Option<Vec<_>>>()?;
    keys(axes).ok().filter(|_| axes.len() <= MAX_TUNED_AXES)?.with("adjs", extras).ok()
}

/// `x, filter[, bias] → y`, for any type and attributes.
#[derive(Debug)]
struct AnyConvTranspose {
    window: Window,
    groups: usize,
    output_padding: Vec<usize>,
    /// If it is not empty, the pads follow from it. It may start with the batch and the channels.
    output_sizes: Vec<usize>,
}

impl AnyConvTranspose {
    /// The keys of the tuned function, if they are the same in every run.
    fn fixed_keys(&self, x: &Fact, filter: &Fact) -> Option<FuncConfig> {
        /// Stands for any size, where the pads do not depend on it.
        const LARGE: usize = 1 << 20;
        let kernel = self.window.known_kernel(filter).filter(|_| x.dtype == Some(DType::F32))?;
        let size = |dim: &Dim| match self.output_sizes.is_empty() {
            true => Some(LARGE),
            false => dim.number()?.try_into().ok(),
        };
        let spatial =
            x.at_rank(kernel.len() + 2)?[2..].iter().map(size).collect::<Option<Shape>>()?;
        tuned_keys(&self.place(&kernel, &spatial).ok()?)
    }

    /// The axes of the convolution whose outputs have the sizes `spatial`.
    fn place(&self, kernel: &[usize], spatial: &[usize]) -> Result<Vec<Axis>> {
        let rank = kernel.len();
        ensure!(
            spatial.len() == rank,
            "a kernel of {kernel:?} does not suit images of {spatial:?}"
        );
        let wanted = match self.output_sizes.len() {
            len if len == rank + 2 => &self.output_sizes[2..],
            _ => &self.output_sizes[..],
        };
        for (name, list) in [("output_shape", wanted), ("output_padding", &self.output_padding)] {
            ensure!(
                list.is_empty() || list.len() == rank,
                "`{name}`: expected {rank} sizes, found {list:?}"
            );
        }
        let rule = self.window.rule;
        let is_same = matches!(rule, PadRule::SameUpper | PadRule::SameLower);
        let mut axes = self.window.unplaced(kernel)?;
        for (index, (axis, &output)) in axes.iter_mut().zip(spatial).enumerate() {
            ensure!(output > 0, "there is nothing to spread in images of {spatial:?}");
            let spread = output.checked_mul(axis.stride).filter(|&size| size <= usize::MAX / 4);
            let spread = spread.context("the result is too large")?;
            let extra = self.output_padding.get(index).copied().unwrap_or(0);
            let full = spread - axis.stride + axis.span() + extra;
            axis.output = output;
            axis.input = match wanted.get(index).copied().or(is_same.then_some(spread)) {
                Some(size) => {
                    axis.pads = rule.halves(full.saturating_sub(size));
                    size
                }
                None => full
                    .checked_sub(axis.pads[0] + axis.pads[1])
                    .context("the pads exceed the result")?,
            };
        }
        Ok(axes)
    }
}

impl Routine for AnyConvTranspose {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![any_sizes(inputs[0])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let filter = inputs.tensor(1)?;
        let groups = self.groups;
        let (batch, channels, spatial) = split_image(x.shape())?;
        let (filter_channels, depth, kernel) = split_image(filter.shape())?;
        ensure!(
            channels == filter_channels && channels.is_multiple_of(groups),
            "the filter {filter} in {groups} groups does not suit {x}"
        );
        let axes = self.place(kernel, spatial)?;
        let layer = Layer { batch, groups, group_channels: [depth, channels / groups], axes };
        if let Some(config) = tuned_keys(&layer.axes).filter(|_| x.dtype() == DType::F32) {
            outputs[0] = layer.call("ConvTranspose", config, inputs)?;
            return Ok(());
        }
        let spatial = layer.axes.iter().map(|axis| axis.input);
        let shape = image_shape(batch, depth.saturating_mul(groups), spatial);
        layer.compute(inputs, true, resized(&mut outputs[0], x.dtype(), &shape)?)
    }
}
