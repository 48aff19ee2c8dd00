//! The cross-entropy of independent logits.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_portable::formulas::sigmoid;
use doppio_signatures::loss::{SigmoidLoss, SigmoidLossGradient};

use crate::arguments::floats;

register_function!(SigmoidLoss, Cpu, sigmoid_loss);
register_function!(SigmoidLossGradient, Cpu, sigmoid_loss_gradient);

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

fn sigmoid_loss(loss: &SigmoidLoss, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [logits, targets] = floats(inputs)?;
    let y = outputs[0].data_mut()?;
    let columns = logits.len() / y.len().max(1);
    for (row, y) in y.iter_mut().enumerate() {
        let pairs = logits[row * columns..][..columns].iter().zip(&targets[row * columns..]);
        let losses = pairs.map(|(&x, &t)| match loss {
            SigmoidLoss::Plain => (1.0 - t) * x.max(0.0) + t * (-x).max(0.0) + softplus(-x.abs()),
            SigmoidLoss::LogD => (2.0 * t - 1.0) * softplus(-x),
            SigmoidLoss::Unjoined => (1.0 - t) * softplus(x) - t * x,
        });
        *y = losses.sum::<f32>() / columns.max(1) as f32;
    }
    Ok(())
}

fn sigmoid_loss_gradient(
    SigmoidLossGradient(loss): &SigmoidLossGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let [dy, logits, targets] = floats(inputs)?;
    let columns = logits.len() / dy.len().max(1);
    for (at, dx) in outputs[0].data_mut::<f32>()?.iter_mut().enumerate() {
        let x = logits[at];
        let t = targets[at];
        let slope = match loss {
            SigmoidLoss::Plain => sigmoid(x) - t,
            SigmoidLoss::LogD => (1.0 - 2.0 * t) * sigmoid(-x),
            SigmoidLoss::Unjoined => (1.0 - t) * sigmoid(x) - t,
        };
        *dx = slope * dy[at / columns] / columns as f32;
    }
    Ok(())
}
