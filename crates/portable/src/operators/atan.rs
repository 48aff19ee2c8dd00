//! The inverse tangent.

use super::prelude::*;

register_signature! {
    /// `x → y`: the inverse tangent.
    Atan = |_| Ok(Pointwise::new(f32::atan)), in_place: [(0, 0)];
    /// `x, dy → dx` of `Atan`.
    AtanGradient = |_| Ok(PointwiseGradient::new(X_DY, |x: f32, dy| dy / (1.0 + x * x))),
        inputs: 2;
}

declare_operator! {
    Atan, gradient: X_DY => [0];
    AtanGradient;
}

#[cfg(feature = "testing")]
cases::register_cases!(|| cases::between("Atan", [-2.0, 2.0], f64::atan));
