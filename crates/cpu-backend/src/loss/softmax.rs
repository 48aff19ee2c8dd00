//! Softmax and cross-entropy in one.

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::softmax::softmax;
use doppio_signatures::loss::{Labels, SoftmaxLoss, SoftmaxLossGradient};

use super::cross_entropy::{above_zero, for_each_target};
use crate::arguments::{floats, floats_mut};

register_function!(SoftmaxLoss, Cpu, softmax_loss);
register_function!(SoftmaxLossGradient, Cpu, softmax_loss_gradient);

/// How far from one the probabilities of a label may add up.
const SUM_TOLERANCE: f64 = 1e-5;

/// The weight of each row, which is one without that input.
struct Weights<'a>(Option<&'a [f32]>);

impl<'a> Weights<'a> {
    fn new(forward_inputs: &[BufferArg<'a>]) -> Result<Self> {
        forward_inputs.get(2).map(BufferArg::data).transpose().map(Self)
    }

    fn of(&self, row: usize) -> f32 {
        self.0.map_or(1.0, |weights| weights[row])
    }

    fn total(&self, rows: usize) -> f32 {
        self.0.map_or(rows as f32, |weights| weights.iter().sum())
    }
}

fn softmax_loss(loss: &SoftmaxLoss, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let ([rows, classes], weights) = (loss.softmax.matrix(&inputs[0])?, Weights::new(inputs)?);
    if loss.labels == Labels::Probabilities {
        check_distributions(&inputs[1], classes)?;
    }
    let (x, [p, mean]) = (inputs[0].data()?, floats_mut(outputs)?);
    softmax(Some(x), p, classes);
    let mut sum = 0.0;
    for_each_target(loss.labels, &inputs[1], classes, |row, at, target| {
        let surprise = if p[at] < Labels::MIN_PROBABILITY && loss.labels == Labels::Classes {
            // The probability may have underflowed, but not its ratio to the largest.
            let [top_x, top_p] = [x, p].map(|all| {
                all[row * classes..][..classes].iter().copied().fold(f32::MIN, f32::max)
            });
            top_x - x[at] - top_p.ln()
        } else {
            -above_zero(p[at]).ln()
        };
        sum += f64::from(weights.of(row) * target * surprise);
    })?;
    mean[0] = sum as f32 * loss.factor(rows, weights.total(rows));
    Ok(())
}

fn check_distributions(labels: &BufferArg, classes: usize) -> Result<()> {
    for (row, targets) in labels.data::<f32>()?.chunks_exact(classes.max(1)).enumerate() {
        let sum: f64 = targets.iter().copied().map(f64::from).sum();
        if let Some(negative) = targets.iter().find(|&&target| target < 0.0) {
            return Err(labels.error(anyhow!("row {row} has a negative probability, {negative}")));
        }
        if sum.is_nan() || (sum - 1.0).abs() > SUM_TOLERANCE {
            return Err(
                labels.error(anyhow!("the probabilities of row {row} add up to {sum}, not 1"))
            );
        }
    }
    Ok(())
}

fn softmax_loss_gradient(
    SoftmaxLossGradient(loss): &SoftmaxLossGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (forward, results) = inputs.split_at(inputs.len() - 2);
    let ([rows, classes], weights) = (loss.softmax.matrix(&inputs[0])?, Weights::new(forward)?);
    let ([p, dloss], dx) = (floats(results)?, outputs[0].data_mut()?);
    dx.copy_from_slice(p);
    for_each_target(loss.labels, &inputs[1], classes, |_, at, target| dx[at] -= target)?;
    let factor = dloss[0] * loss.factor(rows, weights.total(rows));
    for (row, dx) in dx.chunks_exact_mut(classes.max(1)).enumerate() {
        let factor = factor * weights.of(row);
        for dx in dx {
            // Subnormal gradients of ruled-out classes would slow every product that follows.
            let scaled = *dx * factor;
            *dx = if scaled.abs() < f32::MIN_POSITIVE { 0.0 } else { scaled };
        }
    }
    Ok(())
}
