//! Convolution.

use doppio_function_registry::__private::Call;
use doppio_graph::Op;
use doppio_signatures::convolution::Axis;

use super::window::{MAX_TUNED_AXES, Taps, Window, image_shape, keys, split_image};
use crate::prelude::*;
use crate::support::buffers::{collect, resized};
use crate::support::numbers::{floats, store_floats};
use crate::support::sizes::shaped;

register_operator! {
    Conv = |node| conv(node, &node.inputs()?), inputs: 2..=3, widens_halves: true;
    FusedConv = fused_conv, domain: "com.microsoft", inputs: 2..=4, widens_halves: true;
}

/// The attribute `group`.
pub(crate) fn groups(node: &Node) -> Result<usize> {
    let groups = node.attr_or("group", 1)?;
    ensure!(groups > 0, "attribute `group`: expected at least 1, found 0");
    Ok(groups)
}

/// Convolves `x, filter[, bias]` as the node's attributes say.
fn conv(node: &mut Node, inputs: &[Value]) -> Result<Value> {
    let conv = AnyConv { window: Window::new(node)?, groups: groups(node)? };
    let kernel = conv.window.known_kernel(node.fact(inputs[1]));
    let axes = kernel.and_then(|kernel| conv.window.unplaced(&kernel).ok());
    match axes.filter(|axes| axes.len() <= MAX_TUNED_AXES) {
        Some(axes) if node.dtype(inputs[0])? == DType::F32 => {
            let config = keys(&axes)?.with("pad_rule", conv.window.rule.name())?;
            node.call("Conv", config.with("group", conv.groups)?, inputs)
        }
        _ => Ok(node.run(conv, inputs)),
    }
}

/// `x, filter[, bias[, residual]] → y`, through an activation.
fn fused_conv(node: &mut Node) -> Result<Value> {
    let mut inputs = vec![node.input(0)?, node.input(1)?];
    inputs.extend(node.optional_input(2));
    let mut y = conv(node, &inputs)?;
    if let Some(residual) = node.optional_input(3) {
        y = node.op("Add", &[y, residual])?;
    }
    let activation = node.attr_or("activation", String::new())?;
    match (activation.as_str(), &node.attr_or("activation_params", Vec::<f32>::new())?[..]) {
        ("", _) => Ok(y),
        (name @ ("Relu" | "Tanh" | "Sigmoid" | "HardSwish"), _) => node.op(name, &[y]),
        ("LeakyRelu", &[alpha]) => node.op_with("LeakyRelu", &[y], &[("alpha", alpha.into())]),
        ("HardSigmoid", &[alpha, beta]) => {
            node.op_with("HardSigmoid", &[y], &[("alpha", alpha.into()), ("beta", beta.into())])
        }
        ("Clip", &[min, max]) => {
            let inputs = [y, node.number(min.into(), y)?, node.number(max.into(), y)?];
            node.op("Clip", &inputs)
        }
        (name, parameters) => {
            bail!("there is no activation {name:?} with the parameters {parameters:?}")
        }
    }
}

/// The sizes of a convolution. A transposed one has those of the convolution from its output to its
/// input.
pub(crate) struct Layer {
    pub(crate) batch: usize,
    pub(crate) groups: usize,
    /// The input and output channels of one group.
    pub(crate) group_channels: [usize; 2],
    pub(crate) axes: Vec<Axis>,
}

impl Layer {
    pub(crate) fn new(
        window: &Window,
        groups: usize,
        x: &[usize],
        filter: &[usize],
    ) -> Result<Self> {
        let (batch, channels, spatial) = split_image(x)?;
        let (outputs, depth, kernel) = split_image(filter)?;
        ensure!(
            depth.checked_mul(groups) == Some(channels) && outputs.is_multiple_of(groups),
            "a filter of {filter:?} in {groups} groups does not suit images of {x:?}"
        );
        let axes = window.place(kernel, spatial)?;
        Ok(Self { batch, groups, group_channels: [depth, outputs / groups], axes })
    }

    pub(crate) fn output_shape(&self) -> Shape {
        let spatial = self.axes.iter().map(|axis| axis.output);
        image_shape(self.batch, self.groups * self.group_channels[1], spatial)
    }

    /// The pixels of an input channel, of the kernel and of an output channel.
    pub(crate) fn pixels(&self) -> [usize; 3] {
        let count = |size: fn(&Axis) -> usize| self.axes.iter().map(size).product();
        [count(|axis| axis.input), count(|axis| axis.kernel), count(|axis| axis.output)]
    }

    /// Computes `x, filter[, bias] → y` in `f64`. `y` has its type and shape.
    pub(super) fn compute(
        &self,
        inputs: Inputs,
        is_transposed: bool,
        y: &mut Tensor,
    ) -> Result<()> {
        let channels = y.shape()[1];
        let bias = inputs.optional(2)?;
        bias.map_or(Ok(()), |bias| bias.expect_len(channels)).context("input 2")?;
        let bias = bias.map(floats).transpose()?;
        let plane: usize = y.shape()[2..].iter().product();
        let start = |at: usize| bias.as_ref().map_or(0.0, |bias| bias[at / plane % channels]);
        let mut sums = collect((0..y.len()).map(start))?;
        let x = floats(inputs.tensor(0)?)?;
        let filter = floats(inputs.tensor(1)?)?;
        if !x.is_empty() && !sums.is_empty() {
            self.for_each_product(|input, weight, output| match is_transposed {
                true => sums[input] += x[output] * filter[weight],
                false => sums[output] += x[input] * filter[weight],
            });
        }
        store_floats(&sums, y)
    }

    /// Visits the indices of each input, weight and output that meet.
    fn for_each_product(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let [input_pixels, kernel_pixels, output_pixels] = self.pixels();
        let [depth, width] = self.group_channels;
        let mut taps = Taps::new(&self.axes);
        for pixel in 0..output_pixels {
            let taps = taps.of(pixel);
            for output_plane in 0..self.batch * self.groups * width {
                let channel = output_plane % (self.groups * width);
                for layer in 0..depth {
                    cancellation_point(taps.len());
                    let input = (output_plane / width * depth + layer) * input_pixels;
                    let weight = (channel * depth + layer) * kernel_pixels;
                    for tap in taps {
                        visit(
                            input + tap.pixel,
                            weight + tap.element,
                            output_plane * output_pixels + pixel,
                        );
                    }
                }
            }
        }
    }

    /// Calls a tuned function whose keys only a run could tell.
    pub(super) fn call(&self, function: &str, config: FuncConfig, inputs: Inputs) -> Result<Blob> {
        let call = Call::new(function, config.with("group", self.groups)?)?;
        Ok(Op::Function(call).evaluate(inputs.0, 1)?.remove(0))
    }
}

/// `x, filter[, bias] → y`, where the type, the rank or an unknown kernel rules out a plain call.
#[derive(Debug)]
struct AnyConv {
    window: Window,
    groups: usize,
}

impl Routine for AnyConv {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![shaped(inputs[0].dtype, self.window.convolved_dims(inputs[0], inputs[1]))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let layer = Layer::new(&self.window, self.groups, x.shape(), inputs.tensor(1)?.shape())?;
        if x.dtype() == DType::F32 && layer.axes.len() <= MAX_TUNED_AXES && !x.is_empty() {
            outputs[0] = layer.call("Conv", keys(&layer.axes)?, inputs)?;
            return Ok(());
        }
        layer.compute(inputs, false, resized(&mut outputs[0], x.dtype(), &layer.output_shape())?)
    }
}
