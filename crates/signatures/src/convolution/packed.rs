//! Convolution with a filter that is packed ahead of time, and with what follows it fused in.

use anyhow::{Context, Result, ensure};
use doppio_function_registry::__private::Properties;
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Shape, element_count};

use super::conv::{flops, groups};
use super::{ConvKeys, Geometry, Order, Window};
use crate::floats::expect_floats;
use crate::linear::MAX_LANES;

register_signature! {
    /// `filter → packed`: prepares a filter of one or two dimensions for `PackedConv`. The result suits
    /// only the processor that made it.
    PackConvFilter = PackConvFilter::new, keys: PackConvFilter::KEYS;
    /// `x, packed, bias[, residual] → y`: convolves NHWC images, adds the bias and the residual,
    /// limits the result to `[min, max]`, and may take a hard swish of that.
    PackedConv = PackedConv::new, inputs: 3..=4,
        keys: &Window::KEYS[1..], keys: ConvKeys::KEYS, keys: PackedConv::KEYS,
        keys: [PackedConv::HARD_SWISH_KEY], in_place: [(3, 0)];
}

/// Room for the packed form of a filter of `[outputs, inputs of a group, height, width]`.
fn packed_len(filter: [usize; 4], groups: usize) -> Result<usize> {
    let [outputs, inputs, height, width] = filter;
    ensure!(
        outputs.is_multiple_of(groups),
        "{outputs} output channels do not divide into {groups} groups"
    );
    let is_depthwise = groups > 1 && outputs == groups && inputs == 1;
    let columns = if is_depthwise { 1 } else { (outputs / groups).next_multiple_of(MAX_LANES) };
    element_count(&[groups, columns, inputs, height, width])
}

pub struct PackConvFilter {
    pub order: Order,
    pub groups: usize,
}

impl PackConvFilter {
    pub const KEYS: [(&str, &str); 2] = [Window::KEYS[0], ConvKeys::KEYS[1]];

    fn new(config: &FuncConfig) -> Result<Self> {
        Ok(Self { order: Order::new(config)?, groups: groups(config, "group")? })
    }

    /// Output channels, input channels of a group, height and width.
    pub fn dims(&self, filter: &ArgSpec) -> Result<[usize; 4]> {
        match self.order.split(filter)? {
            (outputs, inputs, &[width]) => Ok([outputs, inputs, 1, width]),
            (outputs, inputs, &[height, width]) => Ok([outputs, inputs, height, width]),
            _ => Err(filter.mismatch("3 or 4 dimensions")),
        }
    }
}

impl Signature for PackConvFilter {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let len = packed_len(self.dims(&inputs[0])?, self.groups);
        outputs.set(0, DType::F32, &[len.map_err(|cause| inputs[0].error(cause))?]);
        Ok(())
    }

    fn flops(&self, _: &[BufferArg], _: &OutputSpecs) -> u64 {
        0
    }

    fn properties(&self) -> Properties {
        Properties { packs: true, ..Properties::default() }
    }
}

pub struct PackedConv {
    pub min: f32,
    pub max: f32,
    /// The scale and the shift.
    pub hard_swish: Option<[f32; 2]>,
    /// The first channel of the output that is written.
    pub channel_offset: usize,
    /// The channels of the output, written or not.
    pub total_channels: usize,
    keys: ConvKeys,
    /// In NHWC order.
    filter_shape: Shape,
    packed_len: usize,
}

impl PackedConv {
    pub const KEYS: [(&str, &str); 5] = [
        ("filter_shape", "Output channels, input channels of a group, any height, and width."),
        ("min", "The lower limit. Default: none."),
        ("max", "The upper limit. Default: none."),
        ("channel_offset", "The first channel of `y` to write. Default: 0."),
        ("total_channels", "The channels of `y`, of which the others keep their values."),
    ];
    pub const HARD_SWISH_KEY: (&str, &str) = (
        "hard_swish",
        "`scale, shift`, to end with `scale y clip(y + 3, 0, 6) / 6 + shift`. Default: none.",
    );

    fn new(config: &FuncConfig) -> Result<Self> {
        let sizes: Vec<usize> = config.get("filter_shape")?;
        let filter @ [outputs, inputs, ..] = match sizes[..] {
            [outputs, inputs, width] => [outputs, inputs, 1, width],
            _ => config.get("filter_shape")?,
        };
        let mut keys = ConvKeys::new(config)?;
        keys.window.order = Order::Nhwc;
        let channel_offset: usize = config.get_or("channel_offset", 0)?;
        let total_channels = config.get_or("total_channels", outputs)?;
        ensure!(
            channel_offset + outputs <= total_channels,
            "{outputs} channels from `channel_offset` {channel_offset} do not fit in \
             `total_channels` {total_channels}"
        );
        Ok(Self {
            min: config.get_or("min", f32::NEG_INFINITY)?,
            max: config.get_or("max", f32::INFINITY)?,
            hard_swish: config.find("hard_swish")?,
            channel_offset,
            total_channels,
            keys,
            filter_shape: [&[outputs], &sizes[2..], &[inputs]].concat().into(),
            packed_len: packed_len(filter, keys.groups).context("`filter_shape`")?,
        })
    }

    pub fn geometry(&self, x: &ArgSpec) -> Result<Geometry> {
        let filter = BufferArg::shape_only(DType::F32, &self.filter_shape)?.named("filter_shape");
        self.keys.geometry(x, &filter)
    }
}

impl Signature for PackedConv {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let geometry = self.geometry(&inputs[0])?;
        inputs[1].expect_shape(&[self.packed_len])?;
        inputs[2].expect_len(geometry.out_channels)?;
        let shape = Geometry { out_channels: self.total_channels, ..geometry }.output_shape();
        // A residual covers either the whole output or just the channels that are written.
        if let Some(residual) = inputs.get(3).filter(|residual| residual.shape() != &shape[..]) {
            residual.expect_shape(&geometry.output_shape())?;
        }
        outputs.set(0, DType::F32, &shape);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        flops(self.geometry(&inputs[0]), 1)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        self.keys.window.fact(
            inputs[0],
            Some(self.filter_shape.len()),
            Some(self.total_channels.into()),
        )
    }
}
