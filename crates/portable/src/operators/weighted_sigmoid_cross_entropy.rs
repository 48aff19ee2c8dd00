//! The cross-entropy of independent logits, each with a weight.

use doppio_signatures::loss::{SigmoidLoss, SigmoidLossGradient};

use super::prelude::*;
use crate::formulas::{log_sigmoid, sigmoid};

register_signature! {
    /// `logits, targets, weights → y`: the mean along the last axis of each logit's binary
    /// cross-entropy, times its weight.
    WeightedSigmoidCrossEntropyWithLogits = |_| Ok(Plain::new(infer, forward)), inputs: 3;
    /// `dy, logits, targets, weights → dlogits` of `WeightedSigmoidCrossEntropyWithLogits`.
    WeightedSigmoidCrossEntropyWithLogitsGradient = |_| Ok(Plain::new(infer_gradient, backward)),
        inputs: 4;
}

declare_operator! {
    WeightedSigmoidCrossEntropyWithLogits,
        gradient: &[OutputGrad(0), Input(0), Input(1), Input(2)] => [0];
    WeightedSigmoidCrossEntropyWithLogitsGradient;
}

fn infer(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    SigmoidLoss::Plain.infer(inputs, outputs)
}

fn infer_gradient(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    SigmoidLossGradient(SigmoidLoss::Plain).infer(inputs, outputs)
}

fn forward(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [x, targets, weights] = floats(inputs)?;
    let [y] = floats_mut(outputs)?;
    let width = x.len() / y.len().max(1);
    let loss = |at: usize| weights[at] * ((1.0 - targets[at]) * x[at] - log_sigmoid(x[at]));
    for (row, y) in y.iter_mut().enumerate() {
        *y = (row * width..(row + 1) * width).map(loss).sum::<f32>() / width.max(1) as f32;
    }
    Ok(())
}

fn backward(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [dy, x, targets, weights] = floats(inputs)?;
    let width = x.len() / dy.len().max(1);
    for (at, dx) in outputs[0].data_mut::<f32>()?.iter_mut().enumerate() {
        *dx = dy[at / width] * weights[at] * (sigmoid(x[at]) - targets[at]) / width as f32;
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::Axis;
    let inputs = [&[2, 3][..]; 3].map(cases::uniform);
    vec![cases::case("WeightedSigmoidCrossEntropyWithLogits", &inputs, |x| {
        let p = x[0].mapv(|x| 1.0 / (1.0 + (-x).exp()));
        let likelihood = &x[1] * p.ln() + (1.0 - &x[1]) * (1.0 - &p).ln();
        (likelihood * &x[2]).sum_axis(Axis(1)) / -3.0
    })]
});
