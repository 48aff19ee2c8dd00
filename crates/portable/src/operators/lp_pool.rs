//! The norm of each window.

use doppio_signatures::convolution::{Geometry, Window};
use doppio_signatures::pooling::Pool;

use super::prelude::*;
use crate::layout::Layout;
use crate::windows::taps;

const KEYS: [(&str, &str); 2] = [("p", "The order of the norm. Default: 2."), Pool::GLOBAL_KEY];

register_signature! {
    /// `x → y`: the `p`-norm of each window, in images of one to three dimensions.
    LpPool = forward, keys: Window::KEYS, keys: KEYS;
    /// `x, y, dy → dx` of `LpPool`.
    LpPoolGradient = backward, inputs: 3, keys: Window::KEYS, keys: KEYS;
}

declare_operator! {
    LpPool, gradient: X_Y_DY => [0];
    LpPoolGradient;
}

/// The positions in `x` of the window that gives an element of `y`.
fn window_of(geometry: &Geometry, at: usize) -> impl Iterator<Item = usize> {
    let [image, channel, pixel] = Layout::of_output(geometry).locate(at);
    let x = Layout::of_input(geometry);
    taps(geometry, pixel).map(move |(_, source)| x.at(image, channel, source))
}

fn forward(keys: &FuncConfig) -> Result<Plain> {
    let window = Pool::max(keys)?.window;
    let p: f32 = keys.get_or("p", 2.0)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            expect_floats(inputs)?;
            outputs.set(0, DType::F32, &window.slide(&inputs[0])?.output_shape());
            Ok(())
        },
        move |inputs, outputs| {
            let geometry = window.slide(&inputs[0])?;
            let [x] = floats(inputs)?;
            for (at, y) in outputs[0].data_mut::<f32>()?.iter_mut().enumerate() {
                let powers = window_of(&geometry, at).map(|from| x[from].abs().powf(p));
                *y = powers.sum::<f32>().powf(p.recip());
            }
            Ok(())
        },
    ))
}

fn backward(keys: &FuncConfig) -> Result<Plain> {
    let window = Pool::max(keys)?.window;
    let p: f32 = keys.get_or("p", 2.0)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            inputs[1].expect_shape(&window.slide(&inputs[0])?.output_shape())?;
            inputs[2].expect_like(&inputs[1])?;
            each_float_to(DType::F32)(inputs, outputs)
        },
        move |inputs, outputs| {
            let geometry = window.slide(&inputs[0])?;
            let [x, y, dy] = floats(inputs)?;
            let [dx] = floats_mut(outputs)?;
            dx.fill(0.0);
            for at in 0..y.len() {
                for to in window_of(&geometry, at).filter(|&to| x[to] != 0.0) {
                    dx[to] += dy[at] * (x[to].abs() / y[at]).powf(p - 1.0).copysign(x[to]);
                }
            }
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::{ArrayD, Axis};
    let x = [cases::distinct(&[2, 2, 3, 3])];
    let sliding = cases::case("LpPool", &x, |x| {
        ArrayD::from_shape_fn(vec![2, 2, 2, 2], |at| {
            let window = cases::window(&x[0], &[at[0], at[1], at[2], at[3]], &[1, 1, 2, 2]);
            window.abs().powi(3).sum().cbrt()
        })
    });
    let global = cases::case("LpPool", &x, |x| {
        let squares = x[0].pow2().sum_axis(Axis(1)).sum_axis(Axis(1));
        squares.sqrt().insert_axis(Axis(1)).insert_axis(Axis(1))
    });
    vec![sliding.key("kernel", 2).key("p", 3), global.key("global_pooling", 1).key("order", "NHWC")]
});
