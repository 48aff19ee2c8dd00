//! "Root Mean Square Layer Normalization" (Zhang and Sennrich, 2019), with what training needs.

use doppio_tensor::with_dtype;

use super::prelude::*;

const KEYS: [(&str, &str); 2] = [
    ("axis", "The first axis of a row. Default: 1."),
    ("eps", "Added to the mean square. Default: 0."),
];

register_signature! {
    /// `x, scale, bias → y, factors`: multiplies each row by a factor that makes its root mean
    /// square 1, and then scales and shifts each column.
    RMSNorm = forward, inputs: 3, outputs: 2, keys: KEYS;
    /// `dy, x, scale, factors → dx, dscale, dbias` of `RMSNorm`.
    RMSNormGradient = backward, inputs: 4, outputs: 3, keys: KEYS;
}

declare_operator! {
    RMSNorm, gradient: &[OutputGrad(0), Input(0), Input(1), Output(1)] => [0, 1, 2];
    RMSNormGradient;
}

/// Fails unless the inputs are floats of one type, with these lengths.
fn expect_lens(inputs: &[BufferArg], lens: &[usize]) -> Result<()> {
    inputs[0].expect_dtype(&[DType::F32, DType::F64])?;
    inputs.iter().zip(lens).try_for_each(|(input, &len)| {
        input.expect_dtype(&[inputs[0].dtype()])?;
        input.expect_len(len)
    })
}

fn forward(keys: &FuncConfig) -> Result<Plain> {
    let axis = keys.get_or("axis", 1)?;
    let epsilon: f64 = keys.get_or("eps", 0.0)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            let x = &inputs[0];
            let [_, width] = as_matrix(x, axis)?;
            expect_lens(inputs, &[x.len(), width, width])?;
            outputs.set_like(0, x);
            outputs.set(1, x.dtype(), &x.shape()[..x.axis(axis)?]);
            Ok(())
        },
        move |inputs, outputs| {
            let [y, factors] = outputs else { unreachable!() };
            with_dtype!(y.dtype(), T in [f32, f64] => {
                let x = inputs[0].data::<T>()?;
                let scale = inputs[1].data::<T>()?;
                let bias = inputs[2].data::<T>()?;
                let y = y.data_mut::<T>()?;
                let width = scale.len();
                for (row, factor) in factors.data_mut::<T>()?.iter_mut().enumerate() {
                    let x = &x[row * width..][..width];
                    let mean_square = x.iter().map(|x| x * x).sum::<T>() / width.max(1) as T;
                    *factor = (mean_square + epsilon as T).sqrt().recip();
                    for (column, y) in y[row * width..][..width].iter_mut().enumerate() {
                        *y = *factor * x[column] * scale[column] + bias[column];
                    }
                }
                Ok(())
            })
        },
    ))
}

fn backward(keys: &FuncConfig) -> Result<Plain> {
    let axis = keys.get_or("axis", 1)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            let x = &inputs[1];
            let [rows, width] = as_matrix(x, axis)?;
            expect_lens(inputs, &[x.len(), x.len(), width, rows])?;
            outputs.set_like(0, x);
            (1..3).for_each(|output| outputs.set_like(output, &inputs[2]));
            Ok(())
        },
        |inputs, outputs| {
            let [dx, dscale, dbias] = outputs else { unreachable!() };
            with_dtype!(dx.dtype(), T in [f32, f64] => {
                let dy = inputs[0].data::<T>()?;
                let x = inputs[1].data::<T>()?;
                let scale = inputs[2].data::<T>()?;
                let dx = dx.data_mut::<T>()?;
                let dscale = dscale.data_mut::<T>()?;
                let dbias = dbias.data_mut::<T>()?;
                dscale.fill(0.0);
                dbias.fill(0.0);
                let width = scale.len();
                for (row, factor) in inputs[3].data::<T>()?.iter().enumerate() {
                    let elements = (row * width..).zip(0..width);
                    let along: T = elements.clone().map(|(at, j)| dy[at] * scale[j] * x[at]).sum();
                    let shrink = along * factor.powi(3) / width as T;
                    for (at, column) in elements {
                        dx[at] = factor * dy[at] * scale[column] - shrink * x[at];
                        dscale[column] += factor * dy[at] * x[at];
                        dbias[column] += dy[at];
                    }
                }
                Ok(())
            })
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::Axis;
    let of_type = |dtype| {
        let inputs = [&[3, 4][..], &[4], &[4]].map(cases::uniform);
        let inputs = inputs.map(|input| cases::converted(&input, dtype, |x| x));
        let case = cases::several("RMSNorm", &inputs, |x| {
            let factors = (x[0].pow2().sum_axis(Axis(1)) / 4.0 + 0.25).powf(-0.5);
            [&x[0] * &factors.view().insert_axis(Axis(1)) * &x[1] + &x[2], factors]
        });
        case.key("eps", 0.25)
    };
    [DType::F32, DType::F64].map(of_type).into()
});
