//! Functions of one tensor, and their gradients.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::elementwise as kernels;
use doppio_kernels::elementwise::Operand::{self, Scalar};
use doppio_signatures::elementwise::{Unary, UnaryGradient};
use doppio_tensor::{DType, with_dtype};

use super::loops::{HEAVY, LIGHT, each, each_pair, map, operand};

register_function!(Unary, Cpu, unary, in_place: true);
register_function!(UnaryGradient, Cpu, unary_gradient, in_place: true);

fn unary(op: &Unary, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (x, y) = (&inputs[0], &mut outputs[0]);
    if y.dtype() != DType::F32 {
        return other_types(*op, x, y);
    }
    map(&[operand(x)?], y.data_mut()?, grain(op), |x, y| forward(op, x, y));
    Ok(())
}

#[inline]
fn grain(op: &Unary) -> usize {
    use Unary::*;
    let light = matches!(
        op,
        Abs | Ceil
            | Clip { .. }
            | Cube
            | Floor
            | HardSigmoid { .. }
            | LeakyRelu { .. }
            | Negative
            | Relu
            | Scale { .. }
            | Sign
            | Sqr
            | ThresholdedRelu { .. }
    );
    if light { LIGHT } else { HEAVY }
}

fn forward(op: &Unary, x: &[Operand; 1], y: &mut [f32]) {
    match *op {
        Unary::Abs => kernels::abs(x, y),
        Unary::Ceil => kernels::ceil(x, y),
        Unary::Clip { min, max } => kernels::clip(x, y, min, max),
        Unary::Cube | Unary::Pow { exponent: 3.0 } => kernels::cube(x, y),
        Unary::Elu { alpha } => kernels::selu(x, y, alpha, 1.0),
        Unary::Erf => kernels::erf(x, y),
        Unary::Exp => kernels::exp(x, y),
        Unary::Floor => kernels::floor(x, y),
        Unary::Gelu { fast: false } => kernels::gelu(x, y),
        Unary::Gelu { fast: true } => kernels::fast_gelu(x, y),
        Unary::HardSigmoid { alpha, beta } => kernels::hard_sigmoid(x, y, alpha, beta),
        Unary::LeakyRelu { alpha } => kernels::prelu(&[x[0], Scalar(alpha)], y),
        Unary::Log => kernels::ln(x, y),
        Unary::Log1p => kernels::ln_1p(x, y),
        Unary::Logit { eps } => {
            each(x, y, |x| x.clamp(eps, 1.0 - eps));
            each(&[Operand::Output], y, |p| p / (1.0 - p));
            kernels::ln(&[Operand::Output], y);
        }
        Unary::Negative => kernels::scale(x, y, -1.0),
        Unary::Reciprocal | Unary::Pow { exponent: -1.0 } => kernels::div(&[Scalar(1.0), x[0]], y),
        Unary::Relu => kernels::clip(x, y, 0.0, f32::INFINITY),
        Unary::Rsqrt => kernels::rsqrt(x, y),
        Unary::Scale { scale } => kernels::scale(x, y, scale),
        Unary::Selu { alpha, scale } => kernels::selu(x, y, alpha, scale),
        Unary::Sigmoid => kernels::sigmoid(x, y),
        Unary::Sign => kernels::sign(x, y),
        Unary::Softplus => kernels::softplus(x, y),
        Unary::Softsign => kernels::softsign(x, y),
        Unary::Sqr | Unary::Pow { exponent: 2.0 } => kernels::mul(&[x[0], x[0]], y),
        Unary::Sqrt => kernels::sqrt(x, y),
        Unary::Swish => kernels::swish(x, y),
        Unary::Tanh => kernels::tanh(x, y),
        Unary::ThresholdedRelu { alpha } => kernels::threshold(x, y, alpha),
        Unary::Pow { exponent: -0.5 } => {
            kernels::half_power(x, y);
            kernels::div(&[Scalar(1.0), Operand::Output], y);
        }
        Unary::Pow { exponent: 0.5 } => kernels::half_power(x, y),
        Unary::Pow { exponent: 1.0 } => kernels::scale(x, y, 1.0),
        Unary::Pow { exponent } => each(x, y, |x| x.powf(exponent)),
    }
}

fn other_types(op: Unary, x: &BufferArg, y: &mut BufferMut) -> Result<()> {
    match x.dtype() {
        DType::F64 => {
            map(&[operand(x)?], y.data_mut()?, HEAVY, |x, y| each(x, y, |x| of_double(op, x)));
            Ok(())
        }
        dtype => with_dtype!(dtype, T in [i32, i64] => {
            let compute = |x: T| of_integer(op, x) as T;
            map(&[operand(x)?], y.data_mut()?, HEAVY, |x, y| each(x, y, compute));
            Ok(())
        }),
    }
}

fn of_double(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Cube => x * x * x,
        Unary::Negative => -x,
        Unary::Scale { scale } => x * f64::from(scale),
        Unary::Sign => f64::from(x > 0.0) - f64::from(x < 0.0),
        Unary::Sqrt => x.sqrt(),
        _ => unreachable!("{op:?} takes no float64"),
    }
}

fn of_integer(op: Unary, x: impl Into<i64>) -> i64 {
    let x = x.into();
    match op {
        Unary::Cube => x.wrapping_pow(3),
        Unary::Negative => x.wrapping_neg(),
        Unary::Sign => x.signum(),
        _ => unreachable!("{op:?} takes no integers"),
    }
}

fn unary_gradient(
    signature: &UnaryGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (op, dx) = (&signature.of, &mut outputs[0]);
    let (forward, dy) = (&inputs[signature.forward], &inputs[signature.dy]);
    if dx.dtype() == DType::F32 {
        map(&[operand(forward)?, operand(dy)?], dx.data_mut()?, grain(op), |pair, dx| {
            backward(op, pair, dx)
        });
    } else {
        // Only `Cube` has a gradient of doubles.
        each_pair(&[operand(forward)?, operand(dy)?], dx.data_mut()?, |x: f64, dy| {
            dy * (3.0 * x * x)
        });
    }
    Ok(())
}

fn backward(op: &Unary, pair: &[Operand; 2], dx: &mut [f32]) {
    match *op {
        Unary::Abs => kernels::abs_gradient(pair, dx),
        Unary::Clip { min, max } => kernels::clip_gradient(pair, dx, min, max, 1.0),
        Unary::Cube => each_pair(pair, dx, |x, dy| dy * 3.0 * x * x),
        Unary::Elu { alpha } => kernels::elu_gradient(pair, dx, alpha),
        Unary::Erf => kernels::erf_gradient(pair, dx),
        Unary::Gelu { fast: false } => kernels::gelu_gradient(pair, dx),
        Unary::Gelu { fast: true } => kernels::fast_gelu_gradient(pair, dx),
        Unary::HardSigmoid { alpha, .. } => kernels::clip_gradient(pair, dx, 0.0, 1.0, alpha),
        Unary::LeakyRelu { alpha } => kernels::leaky_relu_gradient(pair, dx, alpha),
        Unary::Log1p => each_pair(pair, dx, |x, dy| dy / (1.0 + x)),
        Unary::Logit { eps } => {
            each_pair(
                pair,
                dx,
                |x, dy| if x < eps || x > 1.0 - eps { 0.0 } else { dy / x / (1.0 - x) },
            );
        }
        Unary::Reciprocal => kernels::reciprocal_gradient(pair, dx),
        Unary::Relu => kernels::relu_gradient(pair, dx),
        Unary::Rsqrt => kernels::rsqrt_gradient(pair, dx),
        Unary::Selu { alpha, scale } => kernels::selu_gradient(pair, dx, alpha, scale),
        Unary::Sigmoid => kernels::sigmoid_gradient(pair, dx),
        Unary::Softplus => kernels::softplus_gradient(pair, dx),
        Unary::Softsign => kernels::softsign_gradient(pair, dx),
        Unary::Swish => kernels::swish_gradient(pair, dx),
        Unary::Tanh => kernels::tanh_gradient(pair, dx),
        Unary::ThresholdedRelu { .. } => kernels::threshold_gradient(pair, dx),
        _ => unreachable!("{op:?} has no gradient function"),
    }
}
