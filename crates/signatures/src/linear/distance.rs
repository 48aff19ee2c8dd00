//! One number for each pair of rows.

use anyhow::Result;
use doppio_function_registry::{ArgSpec, BufferArg, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use crate::floats::{expect_floats, expect_vectors};

register_signature! {
    /// `a, b → y`: the dot product of each pair of rows.
    DotProduct = |_| Ok(Distance(Metric::Dot)), inputs: 2;
    /// `a, b → y`: the cosine of the angle between each pair of rows.
    CosineSimilarity = |_| Ok(Distance(Metric::Cosine)), inputs: 2;
    /// `a, b → y`: the sum of `|a - b|` in each row.
    L1Distance = |_| Ok(Distance(Metric::L1)), inputs: 2;
    /// `a, b → y`: half the sum of `(a - b)²` in each row.
    SquaredL2Distance = |_| Ok(Distance(Metric::HalfSquaredL2)), inputs: 2;
    /// `a, b, dy → da, db` of `DotProduct`.
    DotProductGradient = |_| Ok(DistanceGradient(Metric::Dot)), inputs: 3, outputs: 2;
    /// `a, b, dy → da, db` of `CosineSimilarity`.
    CosineSimilarityGradient = |_| Ok(DistanceGradient(Metric::Cosine)), inputs: 3, outputs: 2;
    /// `a, b, dy → da, db` of `L1Distance`.
    L1DistanceGradient = |_| Ok(DistanceGradient(Metric::L1)), inputs: 3, outputs: 2;
    /// `a, b, dy → da, db` of `SquaredL2Distance`.
    SquaredL2DistanceGradient = |_| Ok(DistanceGradient(Metric::HalfSquaredL2)), inputs: 3, outputs: 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Dot,
    Cosine,
    L1,
    HalfSquaredL2,
}

impl Metric {
    /// The least squared norm that a cosine divides by, and the least difference that has a sign.
    pub const EPSILON: f32 = 1e-12;

    /// The rows and columns of an operand. A scalar is one row.
    pub fn matrix(operand: &ArgSpec) -> [usize; 2] {
        operand.shape().split_first().map_or([1, 1], |(&rows, rest)| [rows, rest.iter().product()])
    }
}

pub struct Distance(pub Metric);

pub struct DistanceGradient(pub Metric);

/// Checks the two operands, and counts their rows.
fn rows(inputs: &[BufferArg]) -> Result<usize> {
    expect_floats(inputs)?;
    inputs[1].expect_like(&inputs[0])?;
    Ok(Metric::matrix(&inputs[0])[0])
}

impl Signature for Distance {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        outputs.set(0, DType::F32, &[rows(inputs)?]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        (inputs[0].len() as u64).saturating_mul(if self.0 == Metric::Cosine { 6 } else { 2 })
    }
}

impl Signature for DistanceGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_vectors(&inputs[2..], rows(inputs)?)?;
        outputs.set_like(0, &inputs[0]);
        outputs.set_like(1, &inputs[1]);
        Ok(())
    }
}
