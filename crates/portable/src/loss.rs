//! Scalar losses that add up one term for each prediction, and their gradients.
//!
//! A [`Loss`] says what its terms are worth and how steep they are. That one description serves
//! both directions, so a loss and its gradient cannot disagree.

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, OutputSpecs, Signature, register_function};
use doppio_signatures::floats::expect_elements;
use doppio_symbolic::Fact;
use doppio_tensor::DType;

use crate::arguments::number;

register_function!(TotalLoss, Cpu, TotalLoss::compute);
register_function!(TotalLossGradient, Cpu, TotalLossGradient::compute);

pub(crate) const SCALE: (&str, &str) = ("scale", "A factor on the loss. Default: 1.");

/// What one prediction adds to a loss.
#[derive(Clone, Copy)]
pub(crate) struct Term {
    pub(crate) value: f32,
    /// The derivative of the value by the prediction.
    pub(crate) slope: f32,
}

/// A loss whose first input holds the `float32` predictions.
pub(crate) trait Loss: Send + 'static {
    /// Checks the types and shapes of the inputs.
    fn check(&self, inputs: &[BufferArg]) -> Result<()>;

    /// What the sum of the terms is multiplied by.
    fn factor(&self, inputs: &[BufferArg]) -> Result<f32>;

    /// Calls `visit` with each term, and the position of its prediction.
    fn terms(&self, inputs: &[BufferArg], visit: &mut dyn FnMut(usize, Term)) -> Result<()>;
}

/// `x, ... → loss`.
pub(crate) struct TotalLoss(Box<dyn Loss>);

impl TotalLoss {
    pub(crate) fn new(loss: impl Loss) -> Self {
        Self(Box::new(loss))
    }

    fn compute(&self, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
        let mut total = 0.0;
        self.0.terms(inputs, &mut |_, term| total += f64::from(term.value))?;
        outputs[0].data_mut::<f32>()?[0] = total as f32 * self.0.factor(inputs)?;
        Ok(())
    }
}

impl Signature for TotalLoss {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::F32])?;
        self.0.check(inputs)?;
        outputs.set(0, DType::F32, &[]);
        Ok(())
    }

    fn fact(&self, _: &[&Fact]) -> Option<Fact> {
        Some(scalar_fact())
    }
}

/// `x, ..., dloss → dx`.
pub(crate) struct TotalLossGradient(Box<dyn Loss>);

impl TotalLossGradient {
    pub(crate) fn new(loss: impl Loss) -> Self {
        Self(Box::new(loss))
    }

    fn compute(&self, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
        let (forward, dloss) = inputs.split_at(inputs.len() - 1);
        let factor = self.0.factor(forward)? * number(&dloss[0])?;
        let dx = outputs[0].data_mut::<f32>()?;
        dx.fill(0.0);
        self.0.terms(forward, &mut |at, term| dx[at] += factor * term.slope)
    }
}

impl Signature for TotalLossGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let (forward, dloss) = inputs.split_at(inputs.len() - 1);
        forward[0].expect_dtype(&[DType::F32])?;
        self.0.check(forward)?;
        expect_elements(&dloss[0], DType::F32, 1)?;
        outputs.set_like(0, &forward[0]);
        Ok(())
    }
}

pub(crate) fn scalar_fact() -> Fact {
    Fact::new(DType::F32, [0usize; 0])
}

/// `scale` over a count of positive examples, of which there is taken to be at least one.
pub(crate) fn per_positive(scale: f32, count: &BufferArg) -> Result<f32> {
    Ok(scale / number(count)?.max(1.0))
}

/// The position and class of each `int32` label, but for those of -1, which mean "ignore this".
///
/// # Errors
/// If any other label is not below `classes`.
pub(crate) fn labelled<'a>(
    labels: &BufferArg<'a>,
    classes: usize,
) -> Result<impl Iterator<Item = (usize, usize)> + Clone + use<'a>> {
    let all = labels.data::<i32>()?.iter().copied().enumerate();
    let kept = all.filter(|&(_, label)| label != -1);
    let is_class = |label| usize::try_from(label).is_ok_and(|class| class < classes);
    if let Some((at, label)) = kept.clone().find(|&(_, label)| !is_class(label)) {
        return Err(labels.error(anyhow!(
            "element {at} is {label}, which is neither -1 nor one of {classes} classes"
        )));
    }
    Ok(kept.map(|(at, label)| (at, label as usize)))
}
