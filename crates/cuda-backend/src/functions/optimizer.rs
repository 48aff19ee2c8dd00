//! Steps of gradient descent, and their learning rates.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::optimizer::{LearningRate, Method, Operand, Optimizer};
use doppio_tensor::__private::NeedsHost;

use crate::call::Call;
use crate::launch::{Array, Indices, kernel_enum, launch};

register_function!(LearningRate, Cuda, learning_rate);
register_function!(Optimizer, Cuda, step, in_place: true, only: [
    "MomentumSGD", "MomentumSGDUpdate", "SparseMomentumSGDUpdate", "Adagrad", "SparseAdagrad",
    "Adam", "SparseAdam", "Adadelta", "SparseAdadelta", "RmsProp",
]);

kernel_enum!(Kind: Momentum, Adagrad, Adam, Adadelta, RmsProp);

fn learning_rate(
    schedule: &LearningRate,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (gpu, rate) = (Call::new(inputs, outputs)?, schedule.at(inputs[0].data()?[0]));
    launch!(gpu, fill, items: 1, Array::NONE, rate, gpu.outputs[0])
}

/// The fields of the kernel's `Rule`.
fn rule(optimizer: &Optimizer, inputs: &[BufferArg]) -> Result<(Kind, bool, [f32; 4])> {
    Ok(match optimizer.method {
        Method::Momentum { momentum, nesterov } => {
            (Kind::Momentum, nesterov, [momentum, 0.0, 0.0, 0.0])
        }
        Method::Adagrad { epsilon, decay, weight_decay } => {
            (Kind::Adagrad, false, [decay, 0.0, epsilon, weight_decay])
        }
        Method::Adadelta { epsilon, decay } => {
            (Kind::Adadelta, false, [decay, decay, epsilon, 0.0])
        }
        Method::RmsProp { epsilon, decay, momentum } => {
            (Kind::RmsProp, false, [decay, momentum, epsilon, 0.0])
        }
        Method::Adam { betas, epsilon, rectified } => {
            let finished = optimizer.input(inputs, Operand::Iteration)?.data()?[0];
            let (correction, adaptive) = Method::adam_correction(betas, rectified, finished);
            (Kind::Adam, adaptive, [betas[0], betas[1], epsilon, correction])
        }
        Method::RowWiseAdagrad { .. } => {
            return Err(NeedsHost::because("CUDA has no row-wise Adagrad"));
        }
    })
}

fn step(optimizer: &Optimizer, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (gpu, [rows, columns]) = (Call::new(inputs, outputs)?, optimizer.matrix(inputs)?);
    let find = |order: &[Operand], arrays: &[Array], wanted| {
        order
            .iter()
            .zip(arrays)
            .find(|&(&operand, _)| operand == wanted)
            .map_or(Array::NONE, |(_, &array)| array)
    };
    let input = |operand| find(optimizer.inputs, &gpu.inputs, operand);
    let output = |operand| find(optimizer.outputs, &gpu.outputs, operand);
    // All indices are checked before any row changes.
    let (indices, updates) = match optimizer.inputs[..inputs.len()]
        .iter()
        .position(|&operand| operand == Operand::Indices)
    {
        Some(index) => (gpu.indices_below(inputs, index, rows, "rows")?, inputs[index].len()),
        None => (Indices::default(), 1),
    };
    let (kind, variant, constants) = rule(optimizer, inputs)?;
    let state = [Operand::Parameter, Operand::First, Operand::Second];
    state.into_iter().try_for_each(|operand| gpu.start_from(input(operand), output(operand)))?;
    let (given, reports) = (
        [Operand::Gradient, Operand::Rate].map(input),
        [Operand::Step, Operand::EffectiveRate].map(output),
    );
    launch!(gpu, optimize, items: columns, kind, variant, constants, indices, updates, given, state.map(output), reports)
}
