//! Elementary functions of vectors, within a few units in the last place.
//!
//! Each reduces its argument to a small range, and evaluates a polynomial there by Horner's rule. Where
//! two ranges need different formulas, both are computed and each lane selects one.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use doppio_simd::{Floats, Ints, Simd};

/// The polynomial with these coefficients, highest power first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::F32, coefficients: [f32; N]) -> S::F32 {
    let mut sum = s.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, s.splat(coefficient));
    }
    sum
}

/// `magnitude`, which is not negative, with the sign of `x`.
#[inline(always)]
fn with_sign_of<S: Simd>(s: S, magnitude: S::F32, x: S::F32) -> S::F32 {
    (magnitude.to_bits() | (x.to_bits() & s.splat_i32(i32::MIN))).as_f32_bits()
}

/// -1, 0 or 1. NaN gives 0.
#[inline(always)]
pub(crate) fn sign<S: Simd>(s: S, x: S::F32) -> S::F32 {
    s.select(s.zero().lt(x.abs()), with_sign_of(s, s.splat(1.0), x), s.zero())
}

/// The natural logarithm.
#[inline(always)]
pub(crate) fn ln<S: Simd>(s: S, x: S::F32) -> S::F32 {
    const MANTISSA_BITS: i32 = 23;
    let subnormal = x.lt(s.splat(f32::MIN_POSITIVE));
    let normal = s.select(subnormal, x * s.splat((1 << MANTISSA_BITS) as f32), x);

    // x = 2^exponent * (1 + rest), with 1 + rest between √½ and √2.
    let lowest = s.splat(FRAC_1_SQRT_2).to_bits();
    let bits = normal.to_bits() - lowest;
    let exponent = bits.shift_right(MANTISSA_BITS).to_f32()
        - s.select(subnormal, s.splat(MANTISSA_BITS as f32), s.zero());
    let mantissa = (bits & s.splat_i32((1 << MANTISSA_BITS) - 1)) + lowest;
    let rest = mantissa.as_f32_bits() - s.splat(1.0);

    // ln(1 + rest) = 2 atanh(t), whose first term, 2t, is rest - t * rest.
    let t = rest / (rest + s.splat(2.0));
    let series = t * t * polynomial(s, t * t, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0]);
    let result = exponent.mul_add(s.splat(LN_2), t.mul_add(series - rest, rest));

    let result = s.select(x.lt(s.splat(f32::INFINITY)), result, x);
    let result = s.select(x.eq(s.zero()), s.splat(f32::NEG_INFINITY), result);
    s.select(x.lt(s.zero()), s.splat(f32::NAN), result)
}

/// `ln(1 + x)`, also where `1 + x` rounds.
#[inline(always)]
pub(crate) fn ln_1p<S: Simd>(s: S, x: S::F32) -> S::F32 {
    let one = s.splat(1.0);
    let sum = one + x;
    let lost = (x - (sum - one)) / sum;
    ln(s, sum) + s.select(lost.eq(lost), lost, s.zero())
}

/// `eˣ - 1`, also where the two nearly cancel.
#[inline(always)]
pub(crate) fn exp_m1<S: Simd>(s: S, x: S::F32) -> S::F32 {
    const SERIES: [f32; 7] =
        [1.0 / 40320.0, 1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5];
    let small = (x * x).mul_add(polynomial(s, x, SERIES), x);
    s.select(x.abs().lt(s.splat(0.5)), small, x.exp() - s.splat(1.0))
}

/// `eˣ` for an `x` that is not positive, in half the instructions of [`Floats::exp`]. Its relative error
/// is under `(2 + |x|)` times [`f32::EPSILON`], and what would be subnormal may be zero.
#[inline(always)]
pub(crate) fn exp_of_negative<S: Simd>(s: S, x: S::F32) -> S::F32 {
    /// The polynomial of least relative error for 2 to a power between -½ and ½.
    const FIT: [f32; 6] =
        [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_146_97, 1.0];
    /// A sum with this has no bits left for a fraction. Its low bits are a float's biased exponent.
    const ROUNDER: f32 = ((3 << 22) + 127) as f32;
    let x = s.splat(-88.0).max(x);
    let rounded = x.mul_add(s.splat(LOG2_E), s.splat(ROUNDER));
    let fraction = x.mul_add(s.splat(LOG2_E), s.splat(ROUNDER) - rounded);
    polynomial(s, fraction, FIT) * rounded.to_bits().shift_left(23).as_f32_bits()
}

/// The hyperbolic tangent.
#[inline(always)]
pub(crate) fn tanh<S: Simd>(s: S, x: S::F32) -> S::F32 {
    // From 10 on the result rounds to 1, and the limit keeps the quotient finite.
    let magnitude = s.splat(10.0).min(x.abs());
    let grown = exp_m1(s, magnitude + magnitude);
    with_sign_of(s, grown / (grown + s.splat(2.0)), x)
}

/// `1 / (1 + e⁻ˣ)`.
#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(s: S, x: S::F32) -> S::F32 {
    s.splat(1.0) / (s.splat(1.0) + (-x).exp())
}

/// `erfc(x) * exp(x²)`, for an `x` that is not negative.
#[inline(always)]
fn scaled_erfc<S: Simd>(s: S, x: S::F32) -> S::F32 {
    /// The polynomial in `u - ½` of least relative error for `x` up to 10.5, where `erfc`
    /// underflows.
    const FIT: [f32; 9] = [
        -0.059_191_36,
        0.048_408_37,
        0.095_325_53,
        -0.103_013_374,
        -0.171_866_21,
        0.145_741_45,
        0.558_939_16,
        0.687_160_97,
        0.510_791_36,
    ];
    let u = s.splat(2.0) / (s.splat(2.0) + x);
    u * polynomial(s, u - s.splat(0.5), FIT)
}

/// The error function.
#[inline(always)]
pub(crate) fn erf<S: Simd>(s: S, x: S::F32) -> S::F32 {
    const SERIES: [f32; 7] =
        [1.0 / 9360.0, -1.0 / 1320.0, 1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0];
    let small = x * s.splat(FRAC_2_SQRT_PI) * polynomial(s, x * x, SERIES);
    let large = s.splat(1.0) - scaled_erfc(s, x.abs()) * (-x * x).exp();
    s.select(x.abs().lt(s.splat(0.6)), small, with_sign_of(s, large, x))
}

/// The probability that a standard normal variable is below `x`.
#[inline(always)]
pub(crate) fn normal_cdf<S: Simd>(s: S, x: S::F32) -> S::F32 {
    let density = exp_of_negative(s, s.splat(-0.5) * x * x);
    let tail = s.splat(0.5) * scaled_erfc(s, x.abs() * s.splat(FRAC_1_SQRT_2)) * density;
    s.select(x.lt(s.zero()), tail, s.splat(1.0) - tail)
}

/// The cubic whose sigmoid approximates [`normal_cdf`], and its derivative.
#[inline(always)]
pub(super) fn gelu_cubic<S: Simd>(s: S, x: S::F32) -> (S::F32, S::F32) {
    const LINEAR: f32 = FRAC_2_SQRT_PI * SQRT_2;
    const CUBIC: f32 = 0.044715 * LINEAR;
    (x * polynomial(s, x * x, [CUBIC, LINEAR]), polynomial(s, x * x, [3.0 * CUBIC, LINEAR]))
}
