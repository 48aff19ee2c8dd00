//! Making rows sum to one, or have unit length.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::normalization::Channels;
use doppio_kernels::{softmax as kernel, with_scratches};
use doppio_signatures::normalization::{Normalize, NormalizeGradient, Softmax, SoftmaxGradient};

use super::sample;
use crate::arguments::{floats, unless_held};

register_function!(Softmax, Cpu, softmax, in_place: true);
register_function!(SoftmaxGradient, Cpu, softmax_gradient);
register_function!(Normalize, Cpu, normalize);
register_function!(NormalizeGradient, Cpu, normalize_gradient);

fn softmax(softmax: &Softmax, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [_, columns] = softmax.matrix(&inputs[0])?;
    kernel::softmax(unless_held(&inputs[0])?, outputs[0].data_mut()?, columns);
    Ok(())
}

fn softmax_gradient(
    SoftmaxGradient(softmax): &SoftmaxGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let ([_, columns], [y, dy]) = (softmax.matrix(&inputs[0])?, floats(inputs)?);
    kernel::softmax_gradient(y, dy, outputs[0].data_mut()?, columns);
    Ok(())
}

fn normalize(normalize: &Normalize, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (vectors, x) = (sample(normalize.planes(&inputs[0])?), inputs[0].data::<f32>()?);
    let len = vectors.elements().max(1);
    for (x, y) in x.chunks_exact(len).zip(outputs[0].data_mut()?.chunks_exact_mut(len)) {
        with_inverse_lengths(vectors, x, |inverses| vectors.affine(Some(x), inverses, None, y));
    }
    Ok(())
}

fn normalize_gradient(
    NormalizeGradient(normalize): &NormalizeGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (vectors, arrays) = (sample(normalize.planes(&inputs[0])?), floats(inputs)?);
    let len = vectors.elements().max(1);
    for (index, dx) in outputs[0].data_mut()?.chunks_exact_mut(len).enumerate() {
        let [x, dy] = arrays.map(|all| &all[index * len..][..len]);
        with_inverse_lengths(vectors, x, |inverses| {
            with_scratches(vectors.count, |[unused, of_x]| {
                vectors.sums(dy.into(), x.into(), unused, of_x);
                for (dot, inverse) in of_x.iter_mut().zip(inverses) {
                    *dot = -(*dot * inverse) * inverse * inverse;
                }
                vectors.combine(Some(dy), inverses, None, Some((x, of_x)), dx);
            });
        });
    }
    Ok(())
}

fn with_inverse_lengths(vectors: Channels, x: &[f32], work: impl FnOnce(&[f32])) {
    with_scratches(vectors.count, |[unused, squares]| {
        vectors.sums(x.into(), x.into(), unused, squares);
        for square in &mut *squares {
            *square = square.sqrt().clamp(Normalize::MIN_LENGTH, f32::INFINITY).recip();
        }
        work(squares);
    });
}
