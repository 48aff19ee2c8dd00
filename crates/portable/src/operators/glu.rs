//! The unit of "Language Modeling with Gated Convolutional Networks" (Dauphin et al., 2017).

use super::prelude::*;
use crate::formulas::sigmoid;

register_signature! {
    /// `x → y`: the first half along an axis, times the sigmoid of the second half.
    Glu = glu, keys: [("dim", "The axis. Default: the last.")];
}

declare_operator! {
    Glu;
}

fn glu(keys: &FuncConfig) -> Result<Plain> {
    let axis = keys.get_or("dim", -1)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            expect_floats(inputs)?;
            let x = &inputs[0];
            let axis = x.axis(axis)?;
            let mut shape = Shape::from_slice(x.shape());
            if shape[axis] % 2 == 1 {
                return Err(x.mismatch(format_args!("an even size on axis {axis}")));
            }
            shape[axis] /= 2;
            outputs.set(0, DType::F32, &shape);
            Ok(())
        },
        move |inputs, outputs| {
            let half = (as_matrix(&inputs[0], axis)?[1] / 2).max(1);
            let rows = inputs[0].data::<f32>()?.chunks_exact(2 * half);
            for (y, x) in outputs[0].data_mut::<f32>()?.chunks_exact_mut(half).zip(rows) {
                (0..half).for_each(|at| y[at] = x[at] * sigmoid(x[half + at]));
            }
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let x = [cases::matrix([[2.0f32, 0.0], [40.0, -40.0]])];
    vec![
        cases::known("Glu", &x, [&[1.0, 0.0]]),
        cases::known("Glu", &x, [&[2.0, 0.0]]).key("dim", 0),
    ]
});
