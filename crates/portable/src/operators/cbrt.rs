//! The cube root.

use super::prelude::*;

register_signature! {
    /// `x → y`: the cube root.
    Cbrt = |_| Ok(Pointwise::new(f32::cbrt)), in_place: [(0, 0)];
    /// `dy, y → dx` of `Cbrt`.
    CbrtGradient = |_| Ok(PointwiseGradient::new(DY_Y, |y: f32, dy| dy / (3.0 * y * y))),
        inputs: 2;
}

declare_operator! {
    Cbrt, gradient: DY_Y => [0];
    CbrtGradient;
}

#[cfg(feature = "testing")]
cases::register_cases!(|| cases::between("Cbrt", [0.5, 4.0], f64::cbrt));
