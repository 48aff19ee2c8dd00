//! Formulas of one number that several operators compute.

#[inline]
pub(crate) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `alpha x + beta`, limited to `[0, 1]`.
#[inline]
pub(crate) fn hard_sigmoid(x: f64, alpha: f64, beta: f64) -> f64 {
    (alpha * x + beta).clamp(0.0, 1.0)
}

#[inline]
pub(crate) fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

#[inline]
pub(crate) fn softsign(x: f64) -> f64 {
    x / (1.0 + x.abs())
}

#[inline]
pub(crate) fn leaky(x: f64, slope: f64) -> f64 {
    if x < 0.0 { slope * x } else { x }
}

#[inline]
pub(crate) fn elu(x: f64, alpha: f64) -> f64 {
    if x < 0.0 { alpha * x.exp_m1() } else { x }
}

/// Keys' cubic convolution kernel with the coefficient `a`, for a distance of up to 2.
#[inline]
pub(crate) fn cubic_weight(distance: f64, a: f64) -> f64 {
    if distance <= 1.0 {
        ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
    } else {
        a * (((distance - 5.0) * distance + 8.0) * distance - 4.0)
    }
}
