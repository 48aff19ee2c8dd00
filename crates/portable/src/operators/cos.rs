//! The cosine.

use super::prelude::*;

register_signature! {
    /// `x → y`: the cosine.
    Cos = |_| Ok(Pointwise::new(f32::cos)), in_place: [(0, 0)];
    /// `x, dy → dx` of `Cos`.
    CosGradient = |_| Ok(PointwiseGradient::new(X_DY, |x: f32, dy| -dy * x.sin())),
        inputs: 2;
}

declare_operator! {
    Cos, gradient: X_DY => [0];
    CosGradient;
}

#[cfg(feature = "testing")]
cases::register_cases!(|| cases::between("Cos", [-4.0, 4.0], f64::cos));
