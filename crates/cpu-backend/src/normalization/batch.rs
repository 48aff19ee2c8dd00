//! Batch normalisation.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::normalization::{Groups, Statistics};
use doppio_kernels::with_scratches;
use doppio_signatures::normalization::{BatchNorm, BatchNormGradient};

use super::{invert_variances, whole_batch};
use crate::arguments::{floats, floats_mut, start_from, unless_held};

register_function!(BatchNorm, Cpu, batch_norm, in_place: true);
register_function!(BatchNormGradient, Cpu, batch_norm_gradient);

fn batch_norm(norm: &BatchNorm, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let groups = Groups::single(whole_batch(norm.axis.planes(&inputs[0])?));
    let (x, affine) = (unless_held(&inputs[0])?, Some(floats(&inputs[1..])?));
    let [y, running_mean, running_variance, mean, spread] = floats_mut(outputs)?;
    if norm.is_test {
        let given = floats(&inputs[3..])?;
        with_statistics(given, norm.epsilon, |statistics| {
            groups.normalize(x, statistics, affine, y)
        });
        return Ok(());
    }

    start_from(&inputs[3], running_mean)?;
    start_from(&inputs[4], running_variance)?;
    if y.is_empty() {
        mean.fill(0.0);
        spread.fill(0.0);
        return Ok(());
    }
    let count = norm.batches as f32 * (y.len() / mean.len()) as f32;
    if norm.batches > 1 {
        let [sums, squares] = floats(&inputs[5..])?;
        for (channel, (mean, variance)) in mean.iter_mut().zip(&mut *spread).enumerate() {
            *mean = sums[channel] / count;
            *variance = squares[channel] / count - mean.powi(2);
        }
    } else {
        groups.moments(x.unwrap_or(y), mean, spread);
    }
    let unbias = count / (count - 1.0).max(1.0);
    for (running, batch, factor) in
        [(running_mean, &*mean, 1.0), (running_variance, &*spread, unbias)]
    {
        for (running, batch) in running.iter_mut().zip(batch) {
            *running = norm.momentum * *running + (1.0 - norm.momentum) * factor * batch;
        }
    }
    invert_variances(spread, norm.epsilon);
    groups.normalize(x, Statistics { mean, inverse_deviation: spread }, affine, y);
    Ok(())
}

fn batch_norm_gradient(
    BatchNormGradient(norm): &BatchNormGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let groups = Groups::single(whole_batch(norm.axis.planes(&inputs[0])?));
    let [x, scale, dy, mean, spread, dscale_sums, dbias_sums] = floats(inputs)?;
    let [dx, dscale, dbias] = floats_mut(outputs)?;
    if norm.is_test {
        // The statistics are constants, so nothing flows through them.
        with_statistics([mean, spread], norm.epsilon, |statistics| {
            groups.parameter_gradients([x, dy], statistics, [dscale, dbias]);
            with_scratches(mean.len(), |[zeros]| {
                zeros.fill(0.0);
                let uncentred = Statistics { mean: zeros, ..statistics };
                groups.normalize(Some(dy), uncentred, Some([scale, zeros]), dx);
            });
        });
        return Ok(());
    }

    let statistics = Statistics { mean, inverse_deviation: spread };
    if norm.batches > 1 && !x.is_empty() {
        for (mean, sum) in
            dscale.iter_mut().chain(&mut *dbias).zip(dscale_sums.iter().chain(dbias_sums))
        {
            *mean = sum / norm.batches as f32;
        }
    } else {
        groups.parameter_gradients([x, dy], statistics, [dscale, dbias]);
    }
    groups.input_gradient([x, dy], statistics, Some(scale), [dscale, dbias], dx);
    Ok(())
}

fn with_statistics([mean, variance]: [&[f32]; 2], epsilon: f32, work: impl FnOnce(Statistics)) {
    with_scratches(variance.len(), |[inverse_deviation]| {
        inverse_deviation.copy_from_slice(variance);
        invert_variances(inverse_deviation, epsilon);
        work(Statistics { mean, inverse_deviation });
    });
}
