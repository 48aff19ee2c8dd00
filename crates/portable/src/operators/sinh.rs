//! The hyperbolic sine.

use super::prelude::*;

register_signature! {
    /// `x → y`: the hyperbolic sine.
    Sinh = |_| Ok(Pointwise::new(f32::sinh)), in_place: [(0, 0)];
    /// `dy, x → dx` of `Sinh`.
    SinhGradient = |_| Ok(PointwiseGradient::new(DY_X, |x: f32, dy| dy * x.cosh())),
        inputs: 2;
}

declare_operator! {
    Sinh, gradient: DY_X => [0];
    SinhGradient;
}

#[cfg(feature = "testing")]
cases::register_cases!(|| cases::between("Sinh", [-2.0, 2.0], f64::sinh));
