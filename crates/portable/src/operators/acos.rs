//! The inverse cosine.

use super::prelude::*;

register_signature! {
    /// `x → y`: the inverse cosine.
    Acos = |_| Ok(Pointwise::new(f32::acos)), in_place: [(0, 0)];
    /// `x, dy → dx` of `Acos`.
    AcosGradient = |_| Ok(PointwiseGradient::new(X_DY, |x: f32, dy| -dy / (1.0 - x * x).sqrt())),
        inputs: 2;
}

declare_operator! {
    Acos, gradient: X_DY => [0];
    AcosGradient;
}

#[cfg(feature = "testing")]
cases::register_cases!(|| cases::between("Acos", [-0.8, 0.8], f64::acos));
