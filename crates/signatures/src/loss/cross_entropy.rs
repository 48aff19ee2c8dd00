//! The cross-entropy of probabilities.

use anyhow::Result;
use doppio_function_registry::{ArgSpec, BufferArg, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use crate::floats::{INDEX_TYPES, expect_floats, expect_vectors, map_first_input};

register_signature! {
    /// `p, targets → y`: the sum of `-target * ln p` in each row.
    CrossEntropy = |_| Ok(CrossEntropy(Labels::Probabilities)), inputs: 2;
    /// `p, labels → y`: `-ln p` of each row's labelled class.
    LabelCrossEntropy = |_| Ok(CrossEntropy(Labels::Classes)), inputs: 2;
    /// `p, targets, dy → dp` of `CrossEntropy`.
    CrossEntropyGradient = |_| Ok(CrossEntropyGradient(CrossEntropy(Labels::Probabilities))), inputs: 3;
    /// `p, labels, dy → dp` of `LabelCrossEntropy`.
    LabelCrossEntropyGradient = |_| Ok(CrossEntropyGradient(CrossEntropy(Labels::Classes))), inputs: 3;
}

/// What a row's label is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Labels {
    /// The number of a class.
    Classes,
    /// A probability for each class.
    Probabilities,
}

impl Labels {
    /// The least probability whose logarithm is taken.
    pub const MIN_PROBABILITY: f32 = 1e-20;

    pub(super) fn check(self, labels: &ArgSpec, [rows, classes]: [usize; 2]) -> Result<()> {
        let (types, len) = match self {
            Self::Classes => (INDEX_TYPES, rows),
            Self::Probabilities => (&[DType::F32][..], rows * classes),
        };
        labels.expect_dtype(types)?;
        labels.expect_len(len)
    }
}

pub struct CrossEntropy(pub Labels);

pub struct CrossEntropyGradient(pub CrossEntropy);

impl CrossEntropy {
    /// The rows and classes of `p`. A vector is one row.
    pub fn matrix(p: &ArgSpec) -> [usize; 2] {
        match *p.shape() {
            [] | [_] => [1, p.len()],
            [rows, ref classes @ ..] => [rows, classes.iter().product()],
        }
    }

    /// Checks the probabilities and labels, and counts their rows.
    fn rows(&self, inputs: &[BufferArg]) -> Result<usize> {
        expect_floats(&inputs[..1])?;
        let matrix = Self::matrix(&inputs[0]);
        self.0.check(&inputs[1], matrix)?;
        Ok(matrix[0])
    }
}

impl Signature for CrossEntropy {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        outputs.set(0, DType::F32, &[self.rows(inputs)?]);
        Ok(())
    }
}

impl Signature for CrossEntropyGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_vectors(&inputs[2..], self.0.rows(inputs)?)?;
        map_first_input(inputs, outputs);
        Ok(())
    }
}
