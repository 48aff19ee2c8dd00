//! Softmax, batch normalisation and local response normalisation.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::normalization::{
    BatchNorm, BatchNormGradient, ChannelAxis, ResponseNorm, ResponseNormGradient, Softmax,
    SoftmaxGradient,
};

use super::unary::Op;
use crate::call::Call;
use crate::launch::{Array, launch};

register_function!(Softmax, Cuda, softmax);
register_function!(SoftmaxGradient, Cuda, softmax_gradient);
register_function!(BatchNorm, Cuda, batch_norm, in_place: true);
register_function!(BatchNormGradient, Cuda, batch_norm_gradient);
register_function!(ResponseNorm, Cuda, response_norm);
register_function!(ResponseNormGradient, Cuda, response_norm_gradient);

fn softmax(how: &Softmax, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (gpu, [rows, columns]) = (Call::new(inputs, outputs)?, how.matrix(&inputs[0])?);
    let ([x], [y]) = gpu.arrays();
    launch!(gpu, softmax, rows: rows.min(y.len()), x, columns, y)
}

fn softmax_gradient(
    how: &SoftmaxGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (gpu, [rows, columns]) = (Call::new(inputs, outputs)?, how.0.matrix(&inputs[0])?);
    let ([y, dy], [dx]) = gpu.arrays();
    launch!(gpu, softmax_gradient, rows: rows.min(dx.len()), y, dy, columns, dx)
}

/// `x` as `[outer, channels, inner]`.
fn channels(axis: ChannelAxis, x: &BufferArg) -> Result<[usize; 3]> {
    let planes = axis.planes(x)?;
    Ok([planes.samples * planes.outer, planes.channels, planes.inner])
}

fn batch_norm(norm: &BatchNorm, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (gpu, view) = (Call::new(inputs, outputs)?, channels(norm.axis, &inputs[0])?);
    let (
        [x, scale, bias, old_mean, old_variance, sums, squares],
        [y, new_mean, new_variance, mean, spread],
    ) = gpu.arrays();
    let mut statistics = [old_mean, old_variance];
    if !norm.is_test {
        gpu.start_from(old_mean, new_mean)?;
        gpu.start_from(old_variance, new_variance)?;
        statistics = [mean, spread];
        if y.len() == 0 {
            return gpu.zero(mean).and(gpu.zero(spread));
        }
        let given = if norm.batches > 1 { [sums, squares] } else { [Array::NONE; 2] };
        let (rates, running) = ([norm.momentum, norm.epsilon], [new_mean, new_variance]);
        launch!(gpu, batch_statistics, rows: mean.len(), x, view, given, norm.batches, rates, running, statistics)?;
    }
    launch!(gpu, batch_norm, items: y.len(), x, view, scale, bias, statistics, norm.is_test, norm.epsilon, y)
}

fn batch_norm_gradient(
    BatchNormGradient(norm): &BatchNormGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (gpu, view) = (Call::new(inputs, outputs)?, channels(norm.axis, &inputs[0])?);
    let ([x, scale, dy, mean, spread, dscale_sums, dbias_sums], [dx, dscale, dbias]) = gpu.arrays();
    let (statistics, parameters) = ([mean, spread], [dscale, dbias]);
    if norm.batches > 1 && x.len() > 0 {
        for (sums, mean) in [dscale_sums, dbias_sums].into_iter().zip(parameters) {
            launch!(gpu, unary, items: mean.len(), Op::Scale, [1.0 / norm.batches as f32, 0.0], sums, mean)?;
        }
    } else {
        launch!(gpu, batch_norm_parameter_gradients, rows: dbias.len(), x, dy, view, statistics, norm.is_test,
            norm.epsilon, parameters)?;
    }
    launch!(gpu, batch_norm_input_gradient, items: dx.len(), x, dy, view, scale, statistics, norm.is_test,
        norm.epsilon, parameters, dx)
}

/// Either of the denominators and the results may be absent.
fn respond(gpu: &Call, norm: &ResponseNorm, x: &BufferArg, outputs: [Array; 2]) -> Result<()> {
    let (view, constants) = (channels(norm.axis, x)?, [norm.bias, norm.scale, norm.power]);
    launch!(gpu, response_norm, items: x.len(), gpu.inputs[0], view, norm.reach, constants, outputs)
}

fn response_norm(
    norm: &ResponseNorm,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([], [y, denominators]) = gpu.arrays();
    respond(&gpu, norm, &inputs[0], [denominators, y])
}

fn response_norm_gradient(
    ResponseNormGradient(norm): &ResponseNormGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (gpu, view) = (Call::new(inputs, outputs)?, channels(norm.axis, &inputs[0])?);
    let ([x, y, dy, mut denominators], [dx]) = gpu.arrays();
    if inputs.len() < 4 {
        denominators = gpu.scratch_floats(x.len())?;
        respond(&gpu, norm, &inputs[0], [denominators, Array::NONE])?;
    }
    launch!(gpu, response_norm_gradient, items: dx.len(), x, y, dy, denominators, view, norm.reach,
        norm.scale, norm.power, dx)
}
