//! Instance and group normalisation, a sample at a time so that it stays in the cache.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::normalization::{Groups, Statistics};
use doppio_kernels::with_scratches;
use doppio_signatures::normalization::{GroupNorm, GroupNormGradient};

use super::{invert_variances, sample};
use crate::arguments::{floats, floats_mut, unless_held};

register_function!(GroupNorm, Cpu, group_norm, in_place: true);
register_function!(GroupNormGradient, Cpu, group_norm_gradient);

fn group_norm(norm: &GroupNorm, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (planes, count) = norm.groups(&inputs[0])?;
    let groups = Groups { channels: sample(planes), size: planes.channels / count };
    let (x, affine) = (unless_held(&inputs[0])?, Some(floats(&inputs[1..])?));
    let [y, means, inverses] = floats_mut(outputs)?;
    let len = groups.channels.elements();
    if y.is_empty() {
        means.fill(0.0);
        inverses.fill(0.0);
        return Ok(());
    }
    with_scratches(count, |[mean, inverse_deviation]| {
        for (index, y) in y.chunks_exact_mut(len).enumerate() {
            let x = x.map(|x| &x[index * len..][..len]);
            groups.moments(x.unwrap_or(y), mean, inverse_deviation);
            invert_variances(inverse_deviation, norm.epsilon);
            groups.normalize(x, Statistics { mean, inverse_deviation }, affine, y);
            for (all, own) in [(&mut *means, &*mean), (&mut *inverses, &*inverse_deviation)] {
                if !all.is_empty() {
                    all[index * count..][..count].copy_from_slice(own);
                }
            }
        }
    });
    Ok(())
}

fn group_norm_gradient(
    gradient: &GroupNormGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (planes, count) = gradient.forward.groups(&inputs[gradient.x])?;
    let groups = Groups { channels: sample(planes), size: planes.channels / count };
    let all = floats::<6>(inputs)?;
    let [x, scale, dy, means, inverses] =
        [gradient.x, gradient.scale, gradient.dy, 4, 5].map(|at| all[at]);
    let ([dx, dscale, dbias], len) = (floats_mut(outputs)?, groups.channels.elements());
    dscale.fill(0.0);
    dbias.fill(0.0);
    with_scratches(planes.channels, |[mean, inverse, own_dscale, own_dbias]| {
        let (mean, inverse) = (&mut mean[..count], &mut inverse[..count]);
        for (index, dx) in dx.chunks_exact_mut(len.max(1)).enumerate() {
            let arrays = [x, dy].map(|all| &all[index * len..][..len]);
            if inverses.is_empty() {
                groups.moments(arrays[0], mean, inverse);
                invert_variances(inverse, gradient.forward.epsilon);
            } else {
                mean.copy_from_slice(&means[index * count..][..count]);
                inverse.copy_from_slice(&inverses[index * count..][..count]);
            }
            let statistics = Statistics { mean, inverse_deviation: inverse };
            groups.parameter_gradients(arrays, statistics, [own_dscale, own_dbias]);
            groups.input_gradient(arrays, statistics, Some(scale), [own_dscale, own_dbias], dx);
            for (total, own) in
                dscale.iter_mut().chain(&mut *dbias).zip(own_dscale.iter().chain(&*own_dbias))
            {
                *total += own;
            }
        }
    });
    Ok(())
}
