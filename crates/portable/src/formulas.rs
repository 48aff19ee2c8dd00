//! Small formulas that plain loops share.

/// `1 / (1 + exp(-x))`.
#[inline]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// `ln(sigmoid(x))`, which stays finite where the sigmoid rounds to 0.
pub(crate) fn log_sigmoid(x: f32) -> f32 {
    x.min(0.0) - (-x.abs()).exp().ln_1p()
}

/// The sum of `a * b` in double precision, where no square of a non-zero float vanishes.
#[inline]
pub fn wide_dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).fold(0.0, |sum, (&a, &b)| sum + f64::from(a) * f64::from(b))
}

/// [`wide_dot`], rounded.
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    wide_dot(a, b) as f32
}

/// Adds `factor * terms` to `sums`, as far as the shorter of the two goes.
#[inline]
pub fn add_scaled(sums: &mut [f32], factor: f32, terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}
