//! One number for a whole batch.

use anyhow::Result;
use doppio_function_registry::{BufferArg, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use super::Labels;
use crate::floats::{expect_floats, map_first_input};

register_signature! {
    /// `x → y`: the mean of all elements, or zero if there are none.
    AveragedLoss = |_| Ok(AveragedLoss);
    /// `x, dy → dx` of `AveragedLoss`.
    AveragedLossGradient = |_| Ok(AveragedLossGradient), inputs: 2;
    /// `scores, labels → y`: the share of rows whose label is among the highest scores. Of equal
    /// scores, the first counts as higher.
    Accuracy = |config| Ok(Accuracy { top_k: config.get_or("top_k", 1)? }), inputs: 2, keys: Accuracy::KEYS;
}

pub struct AveragedLoss;

pub struct AveragedLossGradient;

pub struct Accuracy {
    pub top_k: usize,
}

impl Accuracy {
    pub const KEYS: [(&str, &str); 1] =
        [("top_k", "How many of the highest scores count. Default: 1.")];
}

impl Signature for AveragedLoss {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        outputs.set(0, DType::F32, &[]);
        expect_floats(inputs)
    }
}

impl Signature for AveragedLossGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        map_first_input(inputs, outputs);
        inputs[1].expect_len(1)
    }
}

impl Signature for Accuracy {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(&inputs[..1])?;
        outputs.set(0, DType::F32, &[]);
        Labels::Classes.check(&inputs[1], inputs[0].dims()?)
    }
}
