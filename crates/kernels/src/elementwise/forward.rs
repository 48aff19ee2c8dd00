//! Arithmetic and activations. NaN stays NaN unless a function says otherwise.

use doppio_simd::{Floats, Simd};

use super::map::kernels;
use super::math;

kernels! { s:
    /// `a + b`.
    add([a, b]) = a + b;
    /// `a - b`.
    sub([a, b]) = a - b;
    /// `a * b`.
    mul([a, b]) = a * b;
    /// `a / b`.
    div([a, b]) = a / b;
    /// The larger of `a` and `b`.
    max([a, b]) = s.select(a.eq(a), a.max(b), a);
    /// The smaller of `a` and `b`.
    min([a, b]) = s.select(a.eq(a), a.min(b), a);
    /// `a * a_weight + b * b_weight`.
    weighted_sum([a, b], a_weight, b_weight) = b.mul_add(b_weight, a * a_weight);
    /// `x` where it is positive, and `slope * x` elsewhere.
    prelu([x, slope]) = s.select(s.zero().lt(x), x, slope * x);

    /// `x * factor`.
    scale([x], factor) = x * factor;
    /// `|x|`.
    abs([x]) = x.abs();
    /// -1, 0 or 1. NaN gives 0.
    sign([x]) = math::sign(s, x);
    /// The largest integer that is not greater.
    floor([x]) = x.floor();
    /// The smallest integer that is not less.
    ceil([x]) = -(-x).floor();
    /// `x³`.
    cube([x]) = x * x * x;
    /// `√x`.
    sqrt([x]) = x.sqrt();
    /// `x` to the power ½, which differs from [`sqrt`] at -0 and -∞.
    half_power([x]) = s.select(x.eq(s.splat(f32::NEG_INFINITY)), -x, x.sqrt().abs());
    /// `1 / √x`.
    rsqrt([x]) = s.splat(1.0) / x.sqrt();
    /// `eˣ`.
    exp([x]) = x.exp();
    /// `ln x`.
    ln([x]) = math::ln(s, x);
    /// `ln(1 + x)`.
    ln_1p([x]) = math::ln_1p(s, x);
    /// The error function.
    erf([x]) = math::erf(s, x);

    /// `x` limited to `[low, high]`. If the limits cross, `high` wins.
    clip([x], low, high) = x.clamp(low, high);
    /// `x` where it exceeds `threshold`, and 0 elsewhere, also for NaN.
    threshold([x], threshold) = s.select(threshold.lt(x), x, s.zero());
    /// `scale * x` where `x` is positive, and `scale * alpha * (eˣ - 1)` elsewhere.
    selu([x], alpha, scale) = scale * s.select(x.lt(s.zero()), alpha * math::exp_m1(s, x), x);
    /// `1 / (1 + e⁻ˣ)`.
    sigmoid([x]) = math::sigmoid(s, x);
    /// `alpha * x + beta`, limited to `[0, 1]`.
    hard_sigmoid([x], alpha, beta) = x.mul_add(alpha, beta).clamp(s.zero(), s.splat(1.0));
    /// The hyperbolic tangent.
    tanh([x]) = math::tanh(s, x);
    /// `ln(1 + eˣ)`.
    softplus([x]) = s.zero().max(x) + math::ln_1p(s, (-x.abs()).exp());
    /// `x / (1 + |x|)`.
    softsign([x]) = x / (s.splat(1.0) + x.abs());
    /// `x * sigmoid(x)`.
    swish([x]) = x / (s.splat(1.0) + (-x).exp());
    /// `swish(gate) * x`.
    swi_glu([gate, x]) = gate / (s.splat(1.0) + (-gate).exp()) * x;
    /// `scale * x * clip(x + 3, 0, 6) / 6 + shift`.
    hard_swish([x], scale, shift) = doppio_gemm::hard_swish(s, x, scale, shift);
    /// `x` times the probability that a standard normal variable is below it.
    gelu([x]) = x * math::normal_cdf(s, x);
    /// [`gelu`] by its usual approximation with a cubic.
    fast_gelu([x]) = x * math::sigmoid(s, math::gelu_cubic(s, x).0);
}
