//! The power transform of "An Analysis of Transformations" (Box and Cox, 1964).

use doppio_tensor::with_dtype;

use super::prelude::*;

register_signature! {
    /// `x, powers, shifts → y`: `((x + shift)^power - 1) / power` in each column, or the logarithm
    /// for a power of 0. `x + shift` is at least 1e-6.
    BatchBoxCox = |_| Ok(Plain::new(infer, transform)), inputs: 3, in_place: [(0, 0)],
        keeps_shape: true;
}

declare_operator! {
    BatchBoxCox;
}

const MIN_BASE: f64 = 1e-6;

fn infer(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    let x = &inputs[0];
    x.expect_dtype(&[DType::F32, DType::F64])?;
    let [_, width] = rows_and_width(x)?;
    for parameters in inputs[1..].iter().filter(|_| !x.is_empty()) {
        parameters.expect_dtype(&[x.dtype()])?;
        parameters.expect_len(width)?;
    }
    outputs.set_like(0, x);
    Ok(())
}

fn transform(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    if inputs[0].is_empty() {
        return Ok(());
    }
    with_dtype!(inputs[0].dtype(), T in [f32, f64] => {
        let columns = inputs[1].data::<T>()?.iter().zip(inputs[2].data::<T>()?);
        let elements = outputs[0].data_mut::<T>()?.iter_mut().zip(inputs[0].data::<T>()?);
        for ((y, x), (&power, shift)) in elements.zip(columns.cycle()) {
            let log = (x + shift).clamp(MIN_BASE as T, T::INFINITY).ln();
            *y = if power == 0.0 { log } else { (power * log).exp_m1() / power };
        }
        Ok(())
    })
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{converted, floats, known, matrix};
    let inputs = [matrix([[1.0f32, 1.0], [-5.0, 7.0]]), floats([0.0, 0.5]), floats([0.0, 2.0])];
    let expected = [0.0, 2.0 * (3f64.sqrt() - 1.0), MIN_BASE.ln(), 4.0];
    let doubles = inputs.clone().map(|input| converted(&input, DType::F64, |x| x));
    vec![known("BatchBoxCox", &inputs, [&expected]), known("BatchBoxCox", &doubles, [&expected])]
});
