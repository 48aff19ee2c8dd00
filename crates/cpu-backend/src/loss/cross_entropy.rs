//! The cross-entropy of probabilities.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::loss::{CrossEntropy, CrossEntropyGradient, Labels};

use crate::arguments::indices_below;

register_function!(CrossEntropy, Cpu, cross_entropy);
register_function!(CrossEntropyGradient, Cpu, cross_entropy_gradient);

/// Calls `visit` with the row, the flat index and the target of each class that has a target.
pub(super) fn for_each_target(
    kind: Labels,
    labels: &BufferArg,
    classes: usize,
    mut visit: impl FnMut(usize, usize, f32),
) -> Result<()> {
    match kind {
        Labels::Classes => (indices_below(labels, classes, "classes")?.iter().enumerate())
            .for_each(|(row, label)| visit(row, row * classes + label, 1.0)),
        Labels::Probabilities => (labels.data()?.iter().enumerate())
            .for_each(|(at, &target)| visit(at / classes, at, target)),
    }
    Ok(())
}

/// Unlike `max`, this lets NaN through.
pub(super) fn above_zero(probability: f32) -> f32 {
    probability.clamp(Labels::MIN_PROBABILITY, f32::INFINITY)
}

fn cross_entropy(
    &CrossEntropy(kind): &CrossEntropy,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let [_, classes] = CrossEntropy::matrix(&inputs[0]);
    let p = inputs[0].data()?;
    let y = outputs[0].data_mut()?;
    y.fill(0.0);
    for_each_target(kind, &inputs[1], classes, |row, at, target| {
        y[row] -= target * above_zero(p[at]).ln()
    })
}

fn cross_entropy_gradient(
    &CrossEntropyGradient(CrossEntropy(kind)): &CrossEntropyGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let [_, classes] = CrossEntropy::matrix(&inputs[0]);
    let p = inputs[0].data()?;
    let dy = inputs[2].data::<f32>()?;
    let dp = outputs[0].data_mut()?;
    dp.fill(0.0);
    for_each_target(kind, &inputs[1], classes, |row, at, target| {
        dp[at] = -dy[row] * target / above_zero(p[at])
    })
}
