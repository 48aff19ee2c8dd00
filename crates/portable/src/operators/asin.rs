//! The inverse sine.

use super::prelude::*;

register_signature! {
    /// `x → y`: the inverse sine.
    Asin = |_| Ok(Pointwise::new(f32::asin)), in_place: [(0, 0)];
    /// `x, dy → dx` of `Asin`.
    AsinGradient = |_| Ok(PointwiseGradient::new(X_DY, |x: f32, dy| dy / (1.0 - x * x).sqrt())),
        inputs: 2;
}

declare_operator! {
    Asin, gradient: X_DY => [0];
    AsinGradient;
}

#[cfg(feature = "testing")]
cases::register_cases!(|| cases::between("Asin", [-0.8, 0.8], f64::asin));
