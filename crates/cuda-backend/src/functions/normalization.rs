//! Softmax, batch normalisation and local response normalisation.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::normalization::{
    BatchNorm, BatchNormGradient, ChannelAxis, ResponseNorm, ResponseNormGradient, Softmax,
    SoftmaxGradient,
};

use super::norms::partial_moments;
use crate::array::Array;
use crate::call::Call;
use crate::generated::enums::Unary as Op;
use crate::generated::kernels;
use crate::parameters::Groups;

register_function!(Softmax, Cuda, softmax);
register_function!(SoftmaxGradient, Cuda, softmax_gradient);
register_function!(BatchNorm, Cuda, batch_norm, in_place: true);
register_function!(BatchNormGradient, Cuda, batch_norm_gradient);
register_function!(ResponseNorm, Cuda, response_norm);
register_function!(ResponseNormGradient, Cuda, response_norm_gradient);

fn softmax(how: &Softmax, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [rows, columns] = how.matrix(&inputs[0])?;
    let ([x], [y]) = gpu.arrays();
    kernels::softmax(&gpu, rows.min(y.len()), x, columns, y)
}

fn softmax_gradient(
    how: &SoftmaxGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [rows, columns] = how.0.matrix(&inputs[0])?;
    let ([y, dy], [dx]) = gpu.arrays();
    kernels::softmax_gradient(&gpu, rows.min(dx.len()), y, dy, columns, dx)
}

/// `x` as `[outer, channels, inner]`.
pub(super) fn channels(axis: ChannelAxis, x: &BufferArg) -> Result<[usize; 3]> {
    let planes = axis.planes(x)?;
    Ok([planes.samples * planes.outer, planes.channels, planes.inner])
}

fn batch_norm(norm: &BatchNorm, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let view = channels(norm.axis, &inputs[0])?;
    let (
        [x, scale, bias, old_mean, old_variance, sums, squares],
        [y, new_mean, new_variance, mean, spread],
    ) = gpu.arrays();
    if !norm.is_test {
        gpu.start_from(old_mean, new_mean)?;
        gpu.start_from(old_variance, new_variance)?;
        if y.len() == 0 {
            return gpu.zero(mean).and(gpu.zero(spread));
        }
        let [sums, squares] = if norm.batches > 1 { [sums, squares] } else { [Array::NONE; 2] };
        let mut channels = Groups::channels(view)?;
        let partials = match sums.len() {
            0 => partial_moments(&gpu, &mut channels, x, [Array::NONE; 2])?,
            _ => Array::NONE,
        };
        kernels::batch_statistics(
            &gpu,
            mean.len(),
            channels,
            x,
            partials,
            sums,
            squares,
            norm.batches,
            norm.momentum,
            norm.epsilon,
            new_mean,
            new_variance,
            mean,
            spread,
        )?;
    }
    let [mean, spread] = if norm.is_test { [old_mean, old_variance] } else { [mean, spread] };
    kernels::batch_norm(
        &gpu,
        y.len(),
        x,
        view,
        scale,
        bias,
        mean,
        spread,
        norm.is_test,
        norm.epsilon,
        y,
    )
}

fn batch_norm_gradient(
    BatchNormGradient(norm): &BatchNormGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let view = channels(norm.axis, &inputs[0])?;
    let ([x, scale, dy, mean, spread, dscale_sums, dbias_sums], [dx, dscale, dbias]) = gpu.arrays();
    if norm.batches > 1 && x.len() > 0 {
        for (sums, mean) in [(dscale_sums, dscale), (dbias_sums, dbias)] {
            kernels::unary(
                &gpu,
                mean.len(),
                Op::Scale,
                1.0 / norm.batches as f32,
                0.0,
                sums,
                mean,
            )?;
        }
    } else {
        let mut channels = Groups::channels(view)?;
        let partials = partial_moments(&gpu, &mut channels, x, [dy, mean])?;
        kernels::batch_norm_parameter_gradients(
            &gpu,
            dbias.len(),
            channels,
            partials,
            spread,
            norm.is_test,
            norm.epsilon,
            dscale,
            dbias,
        )?;
    }
    kernels::batch_norm_input_gradient(
        &gpu,
        dx.len(),
        x,
        dy,
        view,
        scale,
        mean,
        spread,
        norm.is_test,
        norm.epsilon,
        dscale,
        dbias,
        dx,
    )
}

/// Either of the denominators and the results may be absent.
fn respond(
    gpu: &Call,
    norm: &ResponseNorm,
    x: &BufferArg,
    [denominators, y]: [Array; 2],
) -> Result<()> {
    let view = channels(norm.axis, x)?;
    let ResponseNorm { reach: [back, forward], bias, scale, power, .. } = *norm;
    kernels::response_norm(
        gpu,
        x.len(),
        gpu.inputs[0],
        view,
        back,
        forward,
        bias,
        scale,
        power,
        denominators,
        y,
    )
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
    let gpu = Call::new(inputs, outputs)?;
    let view = channels(norm.axis, &inputs[0])?;
    let ([x, y, dy, mut denominators], [dx]) = gpu.arrays();
    if inputs.len() < 4 {
        denominators = gpu.scratch_floats(x.len())?;
        respond(&gpu, norm, &inputs[0], [denominators, Array::NONE])?;
    }
    let ResponseNorm { reach: [back, forward], scale, power, .. } = *norm;
    kernels::response_norm_gradient(
        &gpu,
        dx.len(),
        x,
        y,
        dy,
        denominators,
        view,
        back,
        forward,
        scale,
        power,
        dx,
    )
}
