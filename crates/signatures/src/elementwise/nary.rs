//! Functions of any number of tensors of one shape.

use anyhow::{Result, ensure};
use doppio_function_registry::__private::Properties;
use doppio_function_registry::{BufferArg, OutputSpecs, Signature, register_signature};
use doppio_symbolic::Fact;

use super::{FLOAT, FLOATS, NUMBERS, keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NaryOp {
    Sum,
    Mean,
    Max,
    Min,
    WeightedSum,
}

/// `x0, x1, ... → y`.
pub struct Nary(pub NaryOp);

/// The gradient of a [`Nary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NaryGradient {
    /// `dy → dx0, dx1, ...`.
    Mean,
    /// `y, dy, x0, x1, ... → dx0, dx1, ...`, for a maximum or a minimum.
    Choice,
    /// `dy, x0, w0, x1, w1, ... → dx0, dx1, ...`, followed by `dw0, dw1, ...` if `of_weights`.
    WeightedSum { of_weights: bool },
}

register_signature! {
    /// `x0, x1, ... → y`: their sum.
    Sum = |_| Ok(Nary(NaryOp::Sum)), inputs: 1.., in_place_if: |_, _| true;
    /// `x0, x1, ... → y`: their mean.
    Mean = |_| Ok(Nary(NaryOp::Mean)), inputs: 1.., in_place_if: |_, _| true;
    /// `x0, x1, ... → y`: the largest at each position.
    Max = |_| Ok(Nary(NaryOp::Max)), inputs: 1.., in_place_if: |_, _| true;
    /// `x0, x1, ... → y`: the smallest at each position.
    Min = |_| Ok(Nary(NaryOp::Min)), inputs: 1.., in_place_if: |_, _| true;
    /// `x0, w0, x1, w1, ... → y`: the sum of each tensor times its weight, which has one element.
    WeightedSum = |_| Ok(Nary(NaryOp::WeightedSum)), inputs: 2.., in_place: [(0, 0)];
    /// `dy → dx0, dx1, ...` of `Mean`.
    MeanGradient = |_| Ok(NaryGradient::Mean), outputs: 1..;
    /// `y, dy, x0, x1, ... → dx0, dx1, ...` of `Max`. Inputs that tie each get the gradient.
    MaxGradient = |_| Ok(NaryGradient::Choice), inputs: 3.., outputs: 1..;
    /// `y, dy, x0, x1, ... → dx0, dx1, ...` of `Min`. Inputs that tie each get the gradient.
    MinGradient = |_| Ok(NaryGradient::Choice), inputs: 3.., outputs: 1..;
    /// `dy, x0, w0, x1, w1, ... → dx0, dx1, ..., [dw0, dw1, ...]` of `WeightedSum`.
    WeightedSumGradient =
        |keys| Ok(NaryGradient::WeightedSum { of_weights: keys.get_or("grad_on_w", false)? }),
        inputs: 3.., outputs: 1.., keys: keys::WEIGHTED_SUM;
}

/// Checks `x0, w0, x1, w1, ...`, where the tensors have `len` elements in any shape.
fn check_weighted(inputs: &[BufferArg], len: usize) -> Result<()> {
    ensure!(
        inputs.len().is_multiple_of(2),
        "expected a weight after each tensor; the last has none"
    );
    for (input, len) in inputs.iter().zip([len, 1].into_iter().cycle()) {
        input.expect_dtype(FLOAT)?;
        input.expect_len(len)?;
    }
    Ok(())
}

impl Signature for Nary {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let first = &inputs[0];
        first.expect_dtype(match self.0 {
            NaryOp::Sum => NUMBERS,
            NaryOp::Mean => FLOATS,
            NaryOp::Max | NaryOp::Min | NaryOp::WeightedSum => FLOAT,
        })?;
        if self.0 == NaryOp::WeightedSum {
            check_weighted(inputs, first.len())?;
        } else {
            inputs[1..].iter().try_for_each(|input| input.expect_like(first))?;
        }
        outputs.set_like(0, first);
        outputs.keep_sequences(0, 0);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        (inputs.len() as u64 - u64::from(self.0 != NaryOp::Mean)) * inputs[0].len() as u64
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        Some(inputs[0].like())
    }

    fn properties(&self) -> Properties {
        let elementwise = self.0 != NaryOp::WeightedSum;
        Properties { elementwise, commutative: self.0 == NaryOp::Sum, ..Properties::default() }
    }
}

impl Signature for NaryGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let first = &inputs[0];
        first.expect_dtype(if *self == Self::Mean { FLOATS } else { FLOAT })?;
        let (tensors, weights) = match *self {
            Self::Mean => (outputs.count(), 0),
            Self::Choice => {
                inputs.iter().try_for_each(|input| input.expect_like(first))?;
                (inputs.len() - 2, 0)
            }
            Self::WeightedSum { of_weights } => {
                check_weighted(&inputs[1..], first.len())?;
                (inputs.len() / 2, if of_weights { inputs.len() / 2 } else { 0 })
            }
        };
        let expected = tensors + weights;
        let found = outputs.count();
        ensure!(expected == found, "expected {expected} outputs, found {found}");
        (0..tensors).for_each(|output| outputs.set_like(output, first));
        (tensors..expected).for_each(|output| outputs.set(output, first.dtype(), &[1]));
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        outputs.count() as u64 * inputs[0].len() as u64
    }
}
