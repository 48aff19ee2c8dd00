//! Scaling vectors to absolute values that add up to one.

use doppio_tensor::ndarray::Axis;

use super::prelude::*;

register_signature! {
    /// `x → y`: divides each vector along an axis by the sum of its absolute values, unless that is 0.
    NormalizeL1 = normalize, keys: [("axis", "The axis. Default: the last.")], keeps_shape: true;
}

declare_operator! {
    NormalizeL1;
}

fn normalize(keys: &FuncConfig) -> Result<Plain> {
    let axis = keys.get_or("axis", -1)?;
    Ok(Plain::new(
        move |inputs, outputs| inputs[0].axis(axis).and(each_float_to(DType::F32)(inputs, outputs)),
        move |inputs, outputs| {
            start_from(&inputs[0], outputs[0].data_mut()?)?;
            if inputs[0].is_empty() {
                return Ok(());
            }
            for mut vector in outputs[0].view_mut::<f32>()?.lanes_mut(Axis(inputs[0].axis(axis)?)) {
                let norm = vector.fold(0.0, |sum, x| sum + x.abs());
                if norm != 0.0 {
                    vector /= norm;
                }
            }
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let x = [cases::matrix([[1.0f32, 0.0], [-3.0, 0.0]])];
    vec![
        cases::known("NormalizeL1", &x, [&[1.0, 0.0, -1.0, 0.0]]),
        cases::known("NormalizeL1", &x, [&[0.25, 0.0, -0.75, 0.0]]).key("axis", 0),
    ]
});
