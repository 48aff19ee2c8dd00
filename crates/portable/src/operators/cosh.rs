//! The hyperbolic cosine.

use super::prelude::*;

register_signature! {
    /// `x → y`: the hyperbolic cosine.
    Cosh = |_| Ok(Pointwise::new(f32::cosh)), in_place: [(0, 0)];
    /// `dy, x → dx` of `Cosh`.
    CoshGradient = |_| Ok(PointwiseGradient::new(DY_X, |x: f32, dy| dy * x.sinh())),
        inputs: 2;
}

declare_operator! {
    Cosh, gradient: DY_X => [0];
    CoshGradient;
}

#[cfg(feature = "testing")]
cases::register_cases!(|| cases::between("Cosh", [-2.0, 2.0], f64::cosh));
