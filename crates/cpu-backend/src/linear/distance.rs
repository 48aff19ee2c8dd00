//! One number for each pair of rows.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::distance::{absolute, dot, squared};
use doppio_signatures::linear::{Distance, DistanceGradient, Metric};

use crate::arguments::{floats, floats_mut};

register_function!(Distance, Cpu, distance);
register_function!(DistanceGradient, Cpu, distance_gradient);

fn distance(
    &Distance(metric): &Distance,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let ([_, columns], operands) = (Metric::matrix(&inputs[0]), floats(inputs)?);
    for (row, y) in outputs[0].data_mut()?.iter_mut().enumerate() {
        let [a, b] = operands.map(|all| &all[row * columns..][..columns]);
        *y = match metric {
            Metric::Dot => dot(a, b),
            Metric::Cosine => dot(a, b) / (length(a) * length(b)),
            Metric::L1 => absolute(a, b),
            Metric::HalfSquaredL2 => 0.5 * squared(a, b),
        };
    }
    Ok(())
}

fn distance_gradient(
    &DistanceGradient(metric): &DistanceGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let ([_, columns], [a, b, dy]) = (Metric::matrix(&inputs[0]), floats(inputs)?);
    // Every metric is symmetric.
    for (gradient, operands) in floats_mut::<2>(outputs)?.into_iter().zip([[a, b], [b, a]]) {
        for (row, dy) in dy.iter().enumerate() {
            let [own, other] = operands.map(|all| &all[row * columns..][..columns]);
            let elements = gradient[row * columns..].iter_mut().zip(own.iter().zip(other));
            match metric {
                Metric::Dot => elements.for_each(|(to, (_, other))| *to = dy * other),
                Metric::Cosine => {
                    let factor = dy / (length(own) * length(other));
                    let along = dot(own, other) / length(own).powi(2);
                    elements.for_each(|(to, (own, other))| *to = factor * (other - along * own));
                }
                Metric::L1 => elements.for_each(|(to, (own, other))| *to = dy * sign(own - other)),
                Metric::HalfSquaredL2 => {
                    elements.for_each(|(to, (own, other))| *to = dy * (own - other))
                }
            }
        }
    }
    Ok(())
}

fn length(row: &[f32]) -> f32 {
    dot(row, row).max(Metric::EPSILON).sqrt()
}

fn sign(difference: f32) -> f32 {
    if difference.abs() > Metric::EPSILON { difference.signum() } else { 0.0 }
}
