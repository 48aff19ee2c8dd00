//! The cross-entropy of independent logits.

use anyhow::{Result, bail};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use crate::floats::{expect_floats, expect_vectors};

register_signature! {
    /// `logits, targets → y`: the mean along the last axis of each logit's binary cross-entropy.
    SigmoidCrossEntropyWithLogits = SigmoidLoss::new, inputs: 2, keys: SigmoidLoss::KEYS;
    /// `dy, logits, targets → dlogits` of `SigmoidCrossEntropyWithLogits`.
    SigmoidCrossEntropyWithLogitsGradient = |config| SigmoidLoss::new(config).map(SigmoidLossGradient),
        inputs: 3, keys: SigmoidLoss::KEYS;
}

/// The loss of a logit `x` with target `t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SigmoidLoss {
    /// `softplus(x) - t x`.
    Plain,
    /// `(2t - 1) softplus(-x)`.
    LogD,
    /// `(1 - t) softplus(x) - t x`.
    Unjoined,
}

pub struct SigmoidLossGradient(pub SigmoidLoss);

impl SigmoidLoss {
    pub const KEYS: [(&str, &str); 2] = [
        ("log_D_trick", "Uses `(1 - 2t) ln sigmoid(x)`, as a GAN's generator does. Default: no."),
        ("unjoined_lr_loss", "Uses `(1 - t) softplus(x) - t x`, for late positives. Default: no."),
    ];

    fn new(config: &FuncConfig) -> Result<Self> {
        match (config.get_or("log_D_trick", false)?, config.get_or("unjoined_lr_loss", false)?) {
            (false, false) => Ok(Self::Plain),
            (true, false) => Ok(Self::LogD),
            (false, true) => Ok(Self::Unjoined),
            (true, true) => bail!("`log_D_trick` and `unjoined_lr_loss` cannot both be set"),
        }
    }
}

/// Checks the logits, the targets and any weights, and gives the shape of the loss.
fn loss_shape<'a>(inputs: &[BufferArg<'a>]) -> Result<&'a [usize]> {
    expect_floats(inputs)?;
    inputs[1..].iter().try_for_each(|input| input.expect_like(&inputs[0]))?;
    Ok(&inputs[0].shape()[..inputs[0].rank().saturating_sub(1)])
}

impl Signature for SigmoidLoss {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        outputs.set(0, DType::F32, loss_shape(inputs)?);
        Ok(())
    }
}

impl Signature for SigmoidLossGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_vectors(&inputs[..1], loss_shape(&inputs[1..])?.iter().product())?;
        outputs.set_like(0, &inputs[1]);
        Ok(())
    }
}
