//! Making rows sum to one, or have unit length.

use anyhow::Result;
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};

use super::{ChannelAxis, Planes};
use crate::floats::{as_matrix, expect_floats, map_first_input};

register_signature! {
    /// `x → y`: the exponentials of each row of `x`, flattened to a matrix, divided by their sum.
    Softmax = Softmax::new, keys: Softmax::KEYS, in_place: [(0, 0)],
        keeps_shape: true;
    /// `y, dy → dx` of `Softmax`.
    SoftmaxGradient = |config| Softmax::new(config).map(SoftmaxGradient), inputs: 2, keys: Softmax::KEYS;
    /// `x → y`: scales the vectors along an axis to unit length.
    Normalize = Normalize::new, keys: Normalize::KEYS,
        keeps_shape: true;
    /// `x, dy → dx` of `Normalize`.
    NormalizeGradient = |config| Normalize::new(config).map(NormalizeGradient), inputs: 2,
        keys: Normalize::KEYS;
}

pub struct Softmax {
    axis: i64,
}

pub struct SoftmaxGradient(pub Softmax);

impl Softmax {
    pub const KEYS: [(&str, &str); 1] = [ChannelAxis::AXIS];

    pub(crate) fn new(config: &FuncConfig) -> Result<Self> {
        Ok(Self { axis: config.get_or("axis", 1)? })
    }

    /// The rows and columns of `x`.
    pub fn matrix(&self, x: &ArgSpec) -> Result<[usize; 2]> {
        as_matrix(x, self.axis)
    }
}

pub struct Normalize {
    axis: i64,
}

pub struct NormalizeGradient(pub Normalize);

impl Normalize {
    pub const KEYS: [(&str, &str); 1] = [("axis", "The axis of the vectors. Default: the last.")];
    /// The least length that a vector is divided by.
    pub const MIN_LENGTH: f32 = 1e-12;

    fn new(config: &FuncConfig) -> Result<Self> {
        Ok(Self { axis: config.get_or("axis", -1)? })
    }

    /// A view of `x` in which each channel of each sample is one vector.
    pub fn planes(&self, x: &ArgSpec) -> Result<Planes> {
        let (before, rest) = x.shape().split_at(x.axis(self.axis)?);
        Ok(match [before, &rest[1..]].map(|dims| dims.iter().product()) {
            [channels, 1] => Planes { samples: 1, outer: 1, channels, inner: rest[0] },
            [samples, channels] => Planes { samples, outer: rest[0], channels, inner: 1 },
        })
    }
}

/// All inputs and the output are alike, and have this axis.
fn infer_along(axis: i64, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    expect_floats(inputs)?;
    inputs[0].axis(axis)?;
    inputs[inputs.len() - 1].expect_like(&inputs[0])?;
    map_first_input(inputs, outputs);
    Ok(())
}

impl Signature for Softmax {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        infer_along(self.axis, inputs, outputs)
    }
}

impl Signature for SoftmaxGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        self.0.infer(inputs, outputs)
    }
}

impl Signature for Normalize {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        infer_along(self.axis, inputs, outputs)
    }
}

impl Signature for NormalizeGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        self.0.infer(inputs, outputs)
    }
}
