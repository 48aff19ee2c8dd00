//! The position encoding of "Attention Is All You Need" (Vaswani et al., 2017).

use super::prelude::*;
use crate::keys::count;

register_signature! {
    /// `positions → y`: for a matrix of integers, `amplitude sin(position / alpha^(i / size))` at
    /// each even `i` of a new last axis, and the cosine at each odd one.
    SinusoidPositionEncoding = encoding, keys: [
        ("embedding_size", "The size of that axis. Default: 100."),
        ("alpha", "The base of the wavelengths. Default: 10000."),
        ("amplitude", "The factor. Default: 1."),
    ];
}

declare_operator! {
    SinusoidPositionEncoding;
}

fn encoding(keys: &FuncConfig) -> Result<Plain> {
    let size = count(keys, "embedding_size", 100)?;
    let alpha: f64 = keys.get_or("alpha", 10000.0)?;
    let amplitude: f64 = keys.get_or("amplitude", 1.0)?;
    let ratio = alpha.powf(-1.0 / size as f64);
    Ok(Plain::new(
        move |inputs, outputs| {
            inputs[0].expect_dtype(INDEX_TYPES)?;
            let [steps, sequences] = inputs[0].dims()?;
            outputs.set(0, DType::F32, &[steps, sequences, size]);
            Ok(())
        },
        move |inputs, outputs| {
            let [y] = floats_mut(outputs)?;
            let mut previous = None;
            for (position, start) in integers(&inputs[0])?.zip((0..).step_by(size)) {
                // The sequences of a batch are usually at one position.
                if previous.replace(position) == Some(position) {
                    y.copy_within(start - size..start, start);
                    continue;
                }
                let mut angle = position as f64;
                for (index, y) in y[start..][..size].iter_mut().enumerate() {
                    *y =
                        (amplitude * if index % 2 == 0 { angle.sin() } else { angle.cos() }) as f32;
                    angle *= ratio;
                }
            }
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::ArrayD;
    let case = cases::case("SinusoidPositionEncoding", &[cases::matrix([[3, 3], [0, 7]])], |x| {
        ArrayD::from_shape_fn(vec![2, 2, 3], |at| {
            let angle = x[0][[at[0], at[1]]] / 2f64.powi(at[2] as i32);
            2.0 * if at[2] == 1 { angle.cos() } else { angle.sin() }
        })
    });
    vec![case.key("embedding_size", 3).key("alpha", 8).key("amplitude", 2)]
});
