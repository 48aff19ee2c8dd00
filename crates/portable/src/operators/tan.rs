//! The tangent.

use super::prelude::*;

register_signature! {
    /// `x → y`: the tangent.
    Tan = |_| Ok(Pointwise::new(f32::tan)), in_place: [(0, 0)];
    /// `x, dy → dx` of `Tan`.
    TanGradient = |_| Ok(PointwiseGradient::new(X_DY, |x: f32, dy| dy / x.cos().powi(2))),
        inputs: 2;
}

declare_operator! {
    Tan, gradient: X_DY => [0];
    TanGradient;
}

#[cfg(feature = "testing")]
cases::register_cases!(|| cases::between("Tan", [-0.8, 0.8], f64::tan));
