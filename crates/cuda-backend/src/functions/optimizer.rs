//! Steps of gradient descent, and their learning rates.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::optimizer::{LearningRate, Method, Operand, Optimizer};
use doppio_tensor::__private::NeedsHost;

use crate::array::Array;
use crate::call::Call;
use crate::generated::enums::Method as Kind;
use crate::generated::kernels;
use crate::parameters::{Indices, Rule};

register_function!(LearningRate, Cuda, learning_rate);
register_function!(Optimizer, Cuda, step, in_place: true, only: [
    "MomentumSGD", "MomentumSGDUpdate", "SparseMomentumSGDUpdate", "Adagrad", "SparseAdagrad",
    "Adam", "SparseAdam", "Adadelta", "SparseAdadelta", "RmsProp",
]);

fn learning_rate(
    schedule: &LearningRate,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let rate = schedule.at(inputs[0].data()?[0]);
    kernels::fill(&gpu, 1, Array::NONE, rate, gpu.outputs[0])
}

fn rule(optimizer: &Optimizer, inputs: &[BufferArg]) -> Result<Rule> {
    let plain = |method, keep, epsilon| Rule { method, variant: false, keep, epsilon, factor: 0.0 };
    Ok(match optimizer.method {
        Method::Momentum { momentum, nesterov } => {
            Rule { variant: nesterov, ..plain(Kind::Momentum, [momentum, 0.0], 0.0) }
        }
        Method::Adagrad { epsilon, decay, weight_decay } => {
            Rule { factor: weight_decay, ..plain(Kind::Adagrad, [decay, 0.0], epsilon) }
        }
        Method::Adadelta { epsilon, decay } => plain(Kind::Adadelta, [decay, decay], epsilon),
        Method::RmsProp { epsilon, decay, momentum } => {
            plain(Kind::RmsProp, [decay, momentum], epsilon)
        }
        Method::Adam { betas, epsilon, rectified } => {
            let finished = optimizer.input(inputs, Operand::Iteration)?.data()?[0];
            let (correction, adaptive) = Method::adam_correction(betas, rectified, finished);
            Rule { variant: adaptive, factor: correction, ..plain(Kind::Adam, betas, epsilon) }
        }
        Method::RowWiseAdagrad { .. } => {
            return Err(NeedsHost::because("CUDA has no row-wise Adagrad"));
        }
    })
}

/// Links each update to the next one of its row.
fn order_updates(gpu: &Call, indices: Indices, updates: usize) -> Result<Array> {
    if i32::try_from(updates).is_err() {
        return Err(NeedsHost::because("CUDA numbers the updates of a step in 32 bits"));
    }
    let buckets = gpu.scratch(&[(2 * updates).next_power_of_two(), size_of::<i32>()])?;
    let links = gpu.scratch(&[updates, size_of::<i32>()])?;
    let orders = gpu.scratch(&[updates, size_of::<[i32; 2]>()])?;
    gpu.zero(buckets)?;
    kernels::chain_updates(gpu, updates, indices, buckets, links)?;
    kernels::order_updates(gpu, updates, indices, buckets, links, orders).map(|()| orders)
}

fn step(optimizer: &Optimizer, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [rows, columns] = optimizer.matrix(inputs)?;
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
    let (indices, updates, orders) = match optimizer.inputs[..inputs.len()]
        .iter()
        .position(|&operand| operand == Operand::Indices)
    {
        Some(index) => {
            let indices = gpu.indices_below(inputs, index, rows, "rows")?;
            let updates = inputs[index].len();
            (indices, updates, order_updates(&gpu, indices, updates)?)
        }
        None => (Indices::default(), 1, Array::NONE),
    };
    let rule = rule(optimizer, inputs)?;
    let state = [Operand::Parameter, Operand::First, Operand::Second];
    state.into_iter().try_for_each(|operand| gpu.start_from(input(operand), output(operand)))?;
    let [gradient, rates] = [Operand::Gradient, Operand::Rate].map(input);
    let [w, m, v] = state.map(output);
    let [steps, effective_rates] = [Operand::Step, Operand::EffectiveRate].map(output);
    kernels::optimize(
        &gpu,
        updates * columns,
        rule,
        indices,
        orders,
        columns,
        gradient,
        rates,
        w,
        m,
        v,
        steps,
        effective_rates,
    )
}
