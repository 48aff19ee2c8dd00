//! Layer normalisation. To its gradient, each row is a group, and then each column a channel.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::normalization::{Channels, Groups, RowNorm, Statistics};
use doppio_kernels::with_scratches;
use doppio_signatures::normalization::{LayerNorm, LayerNormGradient};
use doppio_tensor::DType;

use crate::arguments::{floats, floats_mut};

register_function!(LayerNorm, Cpu, layer_norm);
register_function!(LayerNormGradient, Cpu, layer_norm_gradient);

fn rows_and_columns([rows, columns]: [usize; 2]) -> (Groups, Channels) {
    (
        Groups::single(Channels { outer: 1, count: rows, inner: columns }),
        Channels { outer: rows, count: columns, inner: 1 },
    )
}

fn layer_norm(norm: &LayerNorm, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    if inputs[0].dtype() == DType::F64 {
        return layer_norm_f64(norm, inputs, outputs);
    }
    let [_, columns] = norm.matrix(&inputs[0])?;
    let [x, scale, bias] = floats(inputs)?;
    let [y, means, deviations] = floats_mut(outputs)?;
    if columns == 0 {
        means.fill(0.0);
        deviations.fill(norm.epsilon.sqrt());
        return Ok(());
    }
    let [scale, bias] = [scale, bias].map(|terms| norm.affine.then_some(terms));
    RowNorm { columns, centers: true, epsilon: norm.epsilon, scale, bias }.apply(
        x,
        y,
        [means, deviations],
    );
    Ok(())
}

fn layer_norm_f64(norm: &LayerNorm, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [rows, columns] = norm.matrix(&inputs[0])?;
    for row in 0..rows {
        let x = &inputs[0].data::<f64>()?[row * columns..][..columns];
        let mean = x.iter().sum::<f64>() / columns.max(1) as f64;
        let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / columns.max(1) as f64;
        let deviation = (variance + f64::from(norm.epsilon)).sqrt();
        outputs[1].data_mut()?[row] = mean;
        outputs[2].data_mut()?[row] = deviation;
        let y = &mut outputs[0].data_mut::<f64>()?[row * columns..][..columns];
        y.iter_mut().zip(x).for_each(|(y, x)| *y = (x - mean) / deviation);
        if norm.affine {
            let parameters = inputs[1].data::<f64>()?.iter().zip(inputs[2].data::<f64>()?);
            y.iter_mut().zip(parameters).for_each(|(y, (scale, bias))| *y = *y * scale + bias);
        }
    }
    Ok(())
}

fn layer_norm_gradient(
    LayerNormGradient(norm): &LayerNormGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (rows, columns) = rows_and_columns(norm.matrix(&inputs[4])?);
    let [dy, _, mean, deviation, x, scale] = floats(inputs)?;
    let [dx, dscale, dbias] = floats_mut(outputs)?;
    with_scratches(mean.len(), |[inverse_deviation, products, sums]| {
        inverse_deviation.iter_mut().zip(deviation).for_each(|(to, from)| *to = from.recip());
        let statistics = Statistics { mean, inverse_deviation };
        let mut through_rows = |dy: &[f32], dx: &mut [f32]| {
            rows.parameter_gradients([x, dy], statistics, [products, sums]);
            rows.input_gradient([x, dy], statistics, None, [products, sums], dx);
        };
        if !norm.affine {
            return through_rows(dy, dx);
        }
        rows.normalize(Some(x), statistics, None, dx);
        columns.sums(dy.into(), (&*dx).into(), dbias, dscale);
        with_scratches(dy.len(), |[scaled]| {
            columns.affine(Some(dy), scale, None, scaled);
            through_rows(scaled, dx);
        });
    });
    Ok(())
}
