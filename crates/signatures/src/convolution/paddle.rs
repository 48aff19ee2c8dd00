//! Paddle's names and keys for the convolution of NCHW images.

use anyhow::{Context, Result};
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_tensor::{DType, Shape};

use super::conv::{flops, groups};
use super::{Conv, ConvKeys, Geometry, Window};
use crate::floats::expect_floats;

pub(super) const KEYS: [(&str, &str); 4] = [
    ("strides", "The step between windows, as height and width."),
    ("paddings", "The padding at both ends, as height and width."),
    ("dilations", "The step between taps, as height and width. Default: `[1, 1]`."),
    ("groups", "How many independent groups the channels form."),
];

register_signature! {
    /// `x, filter → y`: convolves NCHW images. The filter is `[M, C/G, H, W]` or
    /// `[G, M/G, C/G, H, W]`.
    GemmConv = forward, inputs: 2, keys: KEYS;
    /// Another name for `GemmConv`.
    NaiveConv = forward, inputs: 2, keys: KEYS;
    /// Another name for `GemmConv`. It ignores `algo`.
    NNPACKConv = forward, inputs: 2, keys: KEYS;
    /// `GemmConv`, named for the case of a group for each input channel.
    DepthwiseConv = forward, inputs: 2, keys: KEYS;
    /// Another name for `DepthwiseConv`.
    NeonDepthwiseConv = forward, inputs: 2, keys: KEYS;
    /// `dy, filter → dx` of `GemmConv`. Unless the caller sizes it, `dx` is the smallest that fits.
    GemmConvGradInput = |config| ConvGradInput::new(config, false), inputs: 2, keys: KEYS;
    /// `dy, filter → dx` of `DepthwiseConv`.
    DepthwiseConvGradInput = |config| ConvGradInput::new(config, false), inputs: 2, keys: KEYS;
    /// `x, filter → y`: spreads each pixel of each channel over a window. The filter is
    /// `[M, 1, H, W]` or `[G, M/G, 1, H, W]`, for `M` output channels.
    NeonDepthwiseConvTranspose = |config| ConvGradInput::new(config, true), inputs: 2, keys: KEYS;
    /// `dy, x → dfilter` of `GemmConv`. The caller sizes `dfilter`.
    GemmConvGradFilter = |config| keys(config).map(ConvGradFilter), inputs: 2, keys: KEYS;
    /// `dy, x → dfilter` of `DepthwiseConv`. The caller sizes `dfilter`.
    DepthwiseConvGradFilter = |config| keys(config).map(ConvGradFilter), inputs: 2, keys: KEYS;
}

fn keys(config: &FuncConfig) -> Result<ConvKeys> {
    let window = Window::paddle(config)?;
    config.get::<usize>("groups")?;
    Ok(ConvKeys { window, groups: groups(config, "groups")?, splits_filter: true })
}

fn forward(config: &FuncConfig) -> Result<Conv> {
    Ok(Conv { keys: keys(config)?, relu: false })
}

/// An output that the caller sized.
pub(super) fn given(shape: &[usize]) -> Result<BufferArg<'_>> {
    Ok(BufferArg::shape_only(DType::F32, shape)?.named("the output"))
}

pub struct ConvGradInput {
    keys: ConvKeys,
    /// Whether the filter is laid out for the transposed convolution, one input channel a group.
    depthwise_transpose: bool,
}

impl ConvGradInput {
    fn new(config: &FuncConfig, depthwise_transpose: bool) -> Result<Self> {
        Ok(Self { keys: keys(config)?, depthwise_transpose })
    }

    /// The forward convolution, from an input of the shape `dx` if that is known.
    pub fn geometry(&self, inputs: &[BufferArg], dx: Option<&[usize]>) -> Result<Geometry> {
        let dy = &inputs[0];
        let shape = self.forward_filter_shape(&inputs[1])?;
        let reshaped = BufferArg::shape_only(DType::F32, &shape)?.named(inputs[1].name());
        let Some(dx) = dx else { return self.keys.transposed_geometry(dy, &reshaped) };
        let geometry = self.keys.geometry(&*given(dx)?, &reshaped)?;
        dy.expect_shape(&geometry.output_shape())?;
        Ok(geometry)
    }

    fn forward_filter_shape(&self, filter: &ArgSpec) -> Result<Shape> {
        let groups = self.keys.groups;
        let (each, height, width) = match *filter.shape() {
            _ if !self.depthwise_transpose => return Ok(filter.shape().into()),
            [all, 1, height, width] if all.is_multiple_of(groups) => (all / groups, height, width),
            [first, each, 1, height, width] if first == groups => (each, height, width),
            _ => return Err(filter.mismatch(format_args!("a depthwise filter of {groups} groups"))),
        };
        Ok(Shape::from_slice(&[groups, each, height, width]))
    }
}

impl Signature for ConvGradInput {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let geometry = self.geometry(inputs, outputs.given_shape(0).as_deref())?;
        outputs.set(0, DType::F32, &geometry.input_shape());
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        flops(self.geometry(inputs, Some(outputs.shape(0))), 1)
    }
}

pub struct ConvGradFilter(ConvKeys);

impl ConvGradFilter {
    /// The forward convolution, with a filter of this shape.
    pub fn geometry(&self, inputs: &[BufferArg], filter: &[usize]) -> Result<Geometry> {
        let geometry = self.0.geometry(&inputs[1], &*given(filter)?)?;
        inputs[0].expect_shape(&geometry.output_shape())?;
        Ok(geometry)
    }
}

impl Signature for ConvGradFilter {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let filter =
            outputs.given_shape(0).context("the output must be given the filter's shape")?;
        self.geometry(inputs, &filter)?;
        outputs.set(0, DType::F32, &filter);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        flops(self.geometry(inputs, outputs.shape(0)), 1)
    }
}
