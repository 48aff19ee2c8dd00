//! The sine.

use super::prelude::*;

register_signature! {
    /// `x → y`: the sine.
    Sin = |_| Ok(Pointwise::new(f32::sin)), in_place: [(0, 0)];
    /// `x, dy → dx` of `Sin`.
    SinGradient = |_| Ok(PointwiseGradient::new(X_DY, |x: f32, dy| dy * x.cos())),
        inputs: 2;
}

declare_operator! {
    Sin, gradient: X_DY => [0];
    SinGradient;
}

#[cfg(feature = "testing")]
cases::register_cases!(|| cases::between("Sin", [-4.0, 4.0], f64::sin));
