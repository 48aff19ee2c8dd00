//! Normalising groups of channels within each sample. In instance normalisation each channel is a group.

use anyhow::{Result, ensure};
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_tensor::DType;

use super::{ChannelAxis, EPSILON, Planes, epsilon};
use crate::convolution::Order;
use crate::floats::{expect_floats, expect_vectors, map_first_input};

register_signature! {
    /// `x, scale, bias → y[, mean, inverse deviation]`: normalises each channel of each sample.
    InstanceNorm = GroupNorm::by_channel, inputs: 3, outputs: 1..=3, keys: GroupNorm::KEYS,
        in_place: [(0, 0)],
        keeps_shape: true, images: 1;
    /// `x, scale, bias → y[, mean, inverse deviation]`: normalises each group of neighbouring
    /// channels in each sample. The gradient needs all three outputs.
    GroupNorm = GroupNorm::new, inputs: 3, outputs: 1..=3,
        keys: GroupNorm::KEYS, keys: [GroupNorm::GROUP], in_place: [(0, 0)],
        keeps_shape: true, images: 1;
    /// `x, scale, bias, dy[, mean, inverse deviation] → dx, dscale, dbias` of `InstanceNorm`.
    InstanceNormGradient =
        |config| Ok(GroupNormGradient { forward: GroupNorm::by_channel(config)?, x: 0, scale: 1, dy: 3 }),
        inputs: 4..=6, outputs: 3, keys: GroupNorm::KEYS;
    /// `dy, x, scale, bias, mean, inverse deviation → dx, dscale, dbias` of `GroupNorm`.
    GroupNormGradient =
        |config| Ok(GroupNormGradient { forward: GroupNorm::new(config)?, dy: 0, x: 1, scale: 2 }),
        inputs: 6, outputs: 3, keys: GroupNorm::KEYS, keys: [GroupNorm::GROUP];
}

pub struct GroupNorm {
    axis: ChannelAxis,
    groups: Option<usize>,
    pub epsilon: f32,
}

/// Its numbers are positions among the inputs. The statistics, if given, are inputs 4 and 5.
pub struct GroupNormGradient {
    pub forward: GroupNorm,
    pub x: usize,
    pub scale: usize,
    pub dy: usize,
}

impl GroupNorm {
    pub const KEYS: [(&str, &str); 2] = [EPSILON, Order::KEY];
    pub const GROUP: (&str, &str) = ("group", "The number of groups. Default: 32.");

    fn by_channel(config: &FuncConfig) -> Result<Self> {
        Ok(Self { axis: ChannelAxis::from_order(config)?, groups: None, epsilon: epsilon(config)? })
    }

    fn new(config: &FuncConfig) -> Result<Self> {
        let groups = config.get_or(Self::GROUP.0, 32)?;
        ensure!(groups > 0, "`group`: expected at least 1, found 0");
        Ok(Self { groups: Some(groups), ..Self::by_channel(config)? })
    }

    /// The planes of `x`, and the number of groups in a sample.
    pub fn groups(&self, x: &ArgSpec) -> Result<(Planes, usize)> {
        let planes = self.axis.planes(x)?;
        let groups = self.groups.unwrap_or(planes.channels);
        if planes.channels == 0 || !planes.channels.is_multiple_of(groups) {
            return Err(
                x.mismatch(format_args!("channels that fill {} equal groups", groups.max(1)))
            );
        }
        Ok((planes, groups))
    }
}

impl Signature for GroupNorm {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let (planes, groups) = self.groups(&inputs[0])?;
        expect_vectors(&inputs[1..], planes.channels)?;
        map_first_input(inputs, outputs);
        outputs.set(1, DType::F32, &[planes.samples, groups]);
        outputs.set(2, DType::F32, &[planes.samples, groups]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        (inputs[0].len() as u64).saturating_mul(6)
    }
}

impl Signature for GroupNormGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let x = &inputs[self.x];
        let scale = &inputs[self.scale];
        let (planes, groups) = self.forward.groups(x)?;
        scale.expect_len(planes.channels)?;
        inputs[self.dy].expect_like(x)?;
        expect_vectors(&inputs[4..], planes.samples * groups)?;
        outputs.set_like(0, x);
        outputs.set_like(1, scale);
        outputs.set_like(2, scale);
        Ok(())
    }
}
