//! Softmax and cross-entropy in one.

use anyhow::{Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use super::Labels;
use crate::floats::{expect_floats, expect_vectors, map_first_input};
use crate::normalization::Softmax;

register_signature! {
    /// `x, labels[, weights] → p, loss`: the softmax of each row of `x`, flattened to a matrix, and
    /// the weighted mean of the rows' cross-entropies. Only the loss has a gradient.
    SoftmaxWithLoss = SoftmaxLoss::new, inputs: 2..=3, outputs: 2, keys: SoftmaxLoss::KEYS;
    /// `x, labels[, weights], p, dloss → dx` of `SoftmaxWithLoss`.
    SoftmaxWithLossGradient = |config| SoftmaxLoss::new(config).map(SoftmaxLossGradient),
        inputs: 4..=5, outputs: 1, keys: SoftmaxLoss::KEYS;
}

pub struct SoftmaxLoss {
    pub softmax: Softmax,
    pub labels: Labels,
    pub scale: f32,
    pub average_by_rows: bool,
}

pub struct SoftmaxLossGradient(pub SoftmaxLoss);

impl SoftmaxLoss {
    pub const KEYS: [(&str, &str); 4] = [
        Softmax::KEYS[0],
        (
            "label_prob",
            "Whether a label is a probability for each class, not a class. Default: no.",
        ),
        ("scale", "Multiplies the loss. Default: 1."),
        ("average_by_batch_size", "Whether to divide by the rows, not their weight. Default: no."),
    ];

    fn new(config: &FuncConfig) -> Result<Self> {
        let scale = config.get_or("scale", 1.0)?;
        ensure!(scale >= 0.0, "`scale`: expected a non-negative number, found {scale}");
        let labels = if config.get_or("label_prob", false)? {
            Labels::Probabilities
        } else {
            Labels::Classes
        };
        let average_by_rows = config.get_or("average_by_batch_size", false)?;
        Ok(Self { softmax: Softmax::new(config)?, labels, scale, average_by_rows })
    }

    /// What the weighted sum of the rows' losses is multiplied by.
    pub fn factor(&self, rows: usize, total_weight: f32) -> f32 {
        match total_weight {
            0.0 => 0.0,
            _ if self.average_by_rows => self.scale / rows as f32,
            _ => self.scale / total_weight,
        }
    }
}

impl Signature for SoftmaxLoss {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(&inputs[..1])?;
        let matrix = self.softmax.matrix(&inputs[0])?;
        self.labels.check(&inputs[1], matrix)?;
        expect_vectors(&inputs[2..], matrix[0])?;
        map_first_input(inputs, outputs);
        outputs.set(1, DType::F32, &[]);
        Ok(())
    }
}

impl Signature for SoftmaxLossGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let (forward, results) = inputs.split_at(inputs.len() - 2);
        self.0.infer(forward, outputs)?;
        results[0].expect_like(&forward[0])?;
        expect_vectors(&results[1..], 1)
    }
}
