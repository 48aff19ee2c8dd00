//! Steps of gradient descent, and their learning rates.

#[cfg(any(test, feature = "testing"))]
mod cases;

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::optimizer::{Arrays, Rule, row_wise_adagrad};
use doppio_signatures::optimizer::{LearningRate, Method, Operand, Optimizer};

use crate::arguments::{indices_below, start_from, unless_held};

register_function!(Optimizer, Cpu, step, in_place: true);
register_function!(LearningRate, Cpu, learning_rate);

fn learning_rate(
    schedule: &LearningRate,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    outputs[0].data_mut()?[0] = schedule.at(inputs[0].data()?[0]);
    Ok(())
}

fn step(optimizer: &Optimizer, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let input = |operand| optimizer.input(inputs, operand);
    let [rows, columns] = optimizer.matrix(inputs)?;
    // All indices are checked before any row changes.
    let indices = optimizer.find(inputs, Operand::Indices);
    let indices = indices.map(|indices| indices_below(indices, rows, "rows")).transpose()?;
    let rate = input(Operand::Rate)?.data()?[0];
    let arrays = arrays(optimizer, inputs, outputs)?;
    let rule = match optimizer.method {
        Method::Momentum { momentum, nesterov } => Rule::Momentum { rate, momentum, nesterov },
        Method::Adagrad { epsilon, decay, weight_decay } => {
            Rule::Adagrad { rate, epsilon, decay, weight_decay }
        }
        Method::Adadelta { epsilon, decay } => Rule::Adadelta { rate, epsilon, decay },
        Method::RmsProp { epsilon, decay, momentum } => {
            Rule::RmsProp { rate, epsilon, decay, momentum }
        }
        Method::Adam { betas, epsilon, rectified } => {
            let finished = input(Operand::Iteration)?.data()?[0];
            let (correction, adaptive) = Method::adam_correction(betas, rectified, finished);
            Rule::Adam { rate, betas, epsilon, correction, adaptive }
        }
        Method::RowWiseAdagrad { epsilon, weight_decay, half_life } => {
            let counts =
                optimizer.find(inputs, Operand::Counts).map(BufferArg::data::<f64>).transpose()?;
            let decay_of = |row: usize| match half_life.zip(counts) {
                Some((half_life, counts)) if counts[row] > 0.0 => {
                    weight_decay * (half_life / counts[row]) as f32
                }
                _ => weight_decay,
            };
            let (gradient, [parameter, moments, _]) =
                (input(Operand::Gradient)?.data()?, arrays.state);
            if let Some(indices) = indices {
                row_wise_adagrad(
                    [rate, epsilon],
                    &decay_of,
                    indices,
                    gradient,
                    [parameter, moments],
                );
            }
            return Ok(());
        }
    };
    let gradient = unless_held(input(Operand::Gradient)?)?;
    match indices {
        Some(indices) => rule.apply_to_rows(indices, columns, gradient, arrays),
        None => rule.apply(gradient, arrays),
    }
    Ok(())
}

/// The outputs in the kernel's order, with the state's values in place.
fn arrays<'a>(
    optimizer: &Optimizer,
    inputs: &[BufferArg],
    outputs: &'a mut [BufferMut],
) -> Result<Arrays<'a>> {
    let mut arrays = Arrays::default();
    for (&operand, output) in optimizer.outputs.iter().zip(outputs) {
        let values = output.data_mut()?;
        if let Some(input) = optimizer.find(inputs, operand) {
            start_from(input, values)?;
        }
        *match operand {
            Operand::Parameter => &mut arrays.state[0],
            Operand::First => &mut arrays.state[1],
            Operand::Second => &mut arrays.state[2],
            Operand::Step => &mut arrays.reports[0],
            _ => &mut arrays.reports[1],
        } = values;
    }
    Ok(arrays)
}
