//! The normalisations within one sample: of layers, by the mean square, and of groups of channels.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::normalization::{Affine, GroupNorm, LayerNorm, Planes, RmsNorm};

use super::normalization::channels;
use crate::array::Array;
use crate::call::Call;
use crate::generated::enums::Number;
use crate::generated::kernels;
use crate::launch::Unit;
use crate::parameters::{Groups, Walk};

register_function!(LayerNorm, Cuda, layer_norm);
register_function!(RmsNorm, Cuda, rms_norm);
register_function!(GroupNorm, Cuda, group_norm, in_place: true);
register_function!(Affine, Cuda, affine, in_place: true);

fn layer_norm(norm: &LayerNorm, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [rows, columns] = norm.matrix(&inputs[0])?;
    let ([x, scale, bias], [y, means, deviations]) = gpu.arrays();
    let [scale, bias] = if norm.affine { [scale, bias] } else { [Array::NONE; 2] };
    let number = Number::of(inputs[0].dtype())?;
    let epsilon = norm.epsilon;
    kernels::row_norm(
        &gpu, rows, number, x, columns, true, epsilon, scale, bias, y, means, deviations,
    )
}

fn rms_norm(norm: &RmsNorm, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([x, scale], [y]) = gpu.arrays();
    let columns = scale.len();
    let rows = x.len() / columns.max(1);
    let none = Array::NONE;
    kernels::row_norm(
        &gpu,
        rows,
        Number::F32,
        x,
        columns,
        false,
        norm.epsilon,
        scale,
        none,
        y,
        none,
        none,
    )
}

/// Shares out the groups, and sums two moments of each part: those of `x`, or of `dy` about `means`.
pub(super) fn partial_moments(
    gpu: &Call,
    groups: &mut Groups,
    x: Array,
    [dy, means]: [Array; 2],
) -> Result<Array> {
    *groups = groups.shared_by(Unit::Warp);
    let partials = gpu.scratch(&[groups.count, groups.parts, size_of::<[f64; 2]>()])?;
    kernels::partial_moments(gpu, groups.count * groups.parts, *groups, x, dy, means, partials)?;
    Ok(partials)
}

fn group_norm(norm: &GroupNorm, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let (Planes { samples, outer, channels, inner }, per_sample) = norm.groups(&inputs[0])?;
    let ([x, scale, bias], [y, means, inverses]) = gpu.arrays();
    let sample_size = outer * channels * inner;
    let run = channels / per_sample * inner;
    let count = samples * per_sample;
    let mut groups = Groups {
        count,
        kept: Walk::over(0, [(samples, sample_size), (per_sample, run)])?,
        members: Walk::over(0, [(outer, channels * inner), (run, 1)])?,
        size: outer * run,
        parts: 1,
    };
    let or_scratch =
        |kept: Array| if kept.len() > 0 { Ok(kept) } else { gpu.scratch_floats(count) };
    let means = or_scratch(means)?;
    let inverses = or_scratch(inverses)?;
    let partials = partial_moments(&gpu, &mut groups, x, [Array::NONE; 2])?;
    kernels::group_statistics(&gpu, count, groups, x, partials, norm.epsilon, means, inverses)?;
    let view = [samples * outer, channels, inner];
    kernels::affine(
        &gpu,
        y.len(),
        x,
        view,
        sample_size,
        per_sample,
        means,
        inverses,
        scale,
        bias,
        y,
    )
}

fn affine(&Affine(axis): &Affine, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([x, scale, bias], [y]) = gpu.arrays();
    let view = channels(axis, &inputs[0])?;
    kernels::affine(
        &gpu,
        y.len(),
        x,
        view,
        x.len(),
        1usize,
        Array::NONE,
        Array::NONE,
        scale,
        bias,
        y,
    )
}
