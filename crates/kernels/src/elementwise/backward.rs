//! Gradients. `x` is the forward function's input, `y` its output and `dy` the gradient of `y`.

use std::f32::consts::{FRAC_2_SQRT_PI, SQRT_2};

use doppio_simd::{Floats, Simd};

use super::map::kernels;
use super::math;

kernels! { s:
    /// The gradient of [`abs`](super::abs).
    abs_gradient([x, dy]) = dy * math::sign(s, x);
    /// The gradient of `1 / x`.
    reciprocal_gradient([y, dy]) = -dy * y * y;
    /// The gradient of [`rsqrt`](super::rsqrt).
    rsqrt_gradient([y, dy]) = s.splat(-0.5) * dy * y * y * y;
    /// The gradient of [`erf`](super::erf).
    erf_gradient([x, dy]) = dy * s.splat(FRAC_2_SQRT_PI) * (-x * x).exp();
    /// `dy` where `y` is positive, and 0 elsewhere.
    relu_gradient([y, dy]) = s.select(s.zero().lt(y), dy, s.zero());
    /// `dy` where `y` is not negative, and `slope * dy` elsewhere.
    leaky_relu_gradient([y, dy], slope) = s.select(s.zero().le(y), dy, slope * dy);
    /// `slope * dy` where `y` is strictly between the limits, and 0 elsewhere.
    clip_gradient([y, dy], low, high, slope) =
        s.select(low.lt(y), s.select(y.lt(high), slope * dy, s.zero()), s.zero());
    /// The gradient of [`threshold`](super::threshold).
    threshold_gradient([y, dy]) = s.select(y.eq(s.zero()), s.zero(), dy);
    /// The gradient of [`selu`](super::selu) with a scale of 1, taken from the right at 0.
    elu_gradient([y, dy], alpha) = s.select(y.lt(s.zero()), dy * (y + alpha), dy);
    /// The gradient of [`selu`](super::selu), taken from the left at 0.
    selu_gradient([y, dy], alpha, scale) =
        dy * s.select(s.zero().lt(y), scale, scale.mul_add(alpha, y));
    /// The gradient of [`sigmoid`](super::sigmoid).
    sigmoid_gradient([y, dy]) = dy * y * (s.splat(1.0) - y);
    /// The gradient of [`tanh`](super::tanh).
    tanh_gradient([y, dy]) = dy * y.mul_add(-y, s.splat(1.0));
    /// The gradient of [`softplus`](super::softplus).
    softplus_gradient([y, dy]) = -dy * math::exp_m1(s, -y);
    /// The gradient of [`softsign`](super::softsign).
    softsign_gradient([x, dy]) = {
        let divisor = s.splat(1.0) + x.abs();
        dy / (divisor * divisor)
    };
    /// The gradient of [`swish`](super::swish).
    swish_gradient([x, dy]) = dy * gate_slope(s, x, (x, s.splat(1.0)));
    /// The gradient of [`gelu`](super::gelu).
    gelu_gradient([x, dy]) = {
        let density = s.splat(FRAC_2_SQRT_PI * SQRT_2 / 4.0) * (s.splat(-0.5) * x * x).exp();
        dy * x.mul_add(density, math::normal_cdf(s, x))
    };
    /// The gradient of [`fast_gelu`](super::fast_gelu).
    fast_gelu_gradient([x, dy]) = dy * gate_slope(s, x, math::gelu_cubic(s, x));
    /// The derivative of [`prelu`](super::prelu) by `x`.
    prelu_derivative([x, slope]) = s.select(s.zero().lt(x), s.splat(1.0), slope);
    /// The gradient of the slope of [`prelu`](super::prelu), before it is summed.
    prelu_slope_gradient([x, dy]) = s.select(s.zero().lt(x), s.zero(), x * dy);
    /// `dy` where `x` is the `y` that a maximum or minimum chose, and 0 elsewhere.
    choice_gradient([x, y, dy]) = s.select(x.eq(y), dy, s.zero());
}

/// The derivative of `x * sigmoid(g(x))`, given `g` and its derivative at `x`.
#[inline(always)]
fn gate_slope<S: Simd>(s: S, x: S::F32, (g, g_slope): (S::F32, S::F32)) -> S::F32 {
    let gate = math::sigmoid(s, g);
    (x * gate * (s.splat(1.0) - gate)).mul_add(g_slope, gate)
}
