//! The activation of Misra's "Mish: A Self Regularized Non-Monotonic Activation Function".

use super::prelude::*;

register_signature! {
    /// `x → x tanh(ln(1 + eˣ))`.
    Mish = |_| Ok(Pointwise::new(|x: f32| mish(x.into()) as f32).or(mish)), in_place: [(0, 0)];
    /// `x, y, dy → dx` of `Mish`.
    MishGradient = |_| {
        let single = PointwiseGradient::new(X_Y_DY, |x: f32, dy| dy * slope(x.into()) as f32);
        Ok(single.or(|x: f64, dy| dy * slope(x)))
    }, inputs: 3;
}

declare_operator! {
    Mish, gradient: X_Y_DY => [0];
    MishGradient;
}

fn mish(x: f64) -> f64 {
    x * x.exp().ln_1p().tanh()
}

fn slope(x: f64) -> f64 {
    let gate = x.exp().ln_1p().tanh();
    gate + x * (1.0 - gate * gate) / (1.0 + (-x).exp())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let formula = |x: f64| x * (1.0 + x.exp()).ln().tanh();
    let mut all = cases::between("Mish", [-2.0, 2.0], formula);
    all.push(cases::pointwise("Mish", cases::whole_numbers(DType::F64), formula));
    all
});
