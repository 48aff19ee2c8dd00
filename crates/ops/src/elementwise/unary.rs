//! Operators of one tensor.

use anyhow::Result;
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{Backward, calls, from_output};
use doppio_signatures::elementwise::keys;

use super::{function_operators, inputs_survive};

function_operators! { [in_place: [(0, 0)]]
    /// `x → y`: the magnitude.
    Abs, gradient: from_input;
    /// `x → y`: the inverse cosine.
    Acos, gradient: from_input;
    /// `x → y`: the inverse sine.
    Asin, gradient: from_input;
    /// `x → y`: the inverse tangent.
    Atan, gradient: from_input;
    /// `x → y`: the cube root.
    Cbrt, gradient: calls([OutputGrad(0), Output(0)], [0]);
    /// `x → y`: rounds up.
    Ceil;
    /// `x → y`: limits each element to `[min, max]`.
    Clip, args: keys::CLIP, gradient: from_output;
    /// `x → y`: the cosine.
    Cos, gradient: from_input;
    /// `x → y`: the hyperbolic cosine.
    Cosh, gradient: from_input_last;
    /// `x → x³`.
    Cube, gradient: from_input_last;
    /// `x → y`: `x` from 0 on, and `alpha (eˣ - 1)` below.
    Elu, args: keys::ELU, gradient: from_output;
    /// `x → y`: the error function.
    Erf, gradient: from_input;
    /// `x → eˣ`.
    Exp, gradient: |backward| backward.call_by_roles("Mul", &[Output(0), OutputGrad(0)], &[0]);
    /// `x → y`: rounds down.
    Floor;
    /// `x → y`: `x` times the probability that a standard normal variable is below it.
    Gelu, args: keys::GELU, gradient: from_input_last;
    /// `x → y`: `alpha x + beta`, limited to `[0, 1]`.
    HardSigmoid, args: keys::HARD_SIGMOID, gradient: from_output;
    /// `x → y`: `x` from 0 on, and `alpha x` below.
    LeakyRelu, args: keys::LEAKY_RELU, gradient: from_output;
    /// `x → ln x`.
    Log, gradient: log_gradient;
    /// `x → ln(1 + x)`.
    Log1p, gradient: from_input;
    /// `x → ln(x / (1 - x))`.
    Logit, args: keys::LOGIT, gradient: from_input;
    /// `x → x tanh(ln(1 + eˣ))`.
    Mish, gradient: from_both;
    /// `x → y`: the remainders of integers.
    Mod, args: keys::MOD;
    /// `x → -x`.
    Negative, gradient: linear;
    /// `x → y`: the opposite of each flag.
    Not;
    /// `x → 1 / x`.
    Reciprocal, gradient: from_output;
    /// `x → max(x, 0)`.
    Relu, gradient: from_output;
    /// `x → y`: limits each element to `[0, n]`.
    ReluN, args: keys::RELU_N, gradient: from_output;
    /// `x → y`: `value` in place of each NaN.
    ReplaceNaN, args: keys::REPLACE_NAN;
    /// `x → 1 / √x`.
    Rsqrt, gradient: calls([OutputGrad(0), Output(0)], [0]);
    /// `x → scale x`.
    Scale, args: keys::SCALE, gradient: linear;
    /// `x → y`: `scale x` from 0 on, and `scale alpha (eˣ - 1)` below.
    Selu, args: keys::SELU, gradient: from_output;
    /// `x → 1 / (1 + e⁻ˣ)`.
    Sigmoid, gradient: from_output;
    /// `x → y`: -1, 0 or 1. NaN gives 0.
    Sign;
    /// `x → y`: the sine.
    Sin, gradient: from_input;
    /// `x → y`: the hyperbolic sine.
    Sinh, gradient: from_input_last;
    /// `x → ln(1 + eˣ)`.
    Softplus, gradient: from_output;
    /// `x → x / (1 + |x|)`.
    Softsign, gradient: from_input;
    /// `x → x²`.
    Sqr, gradient: square_gradient;
    /// `x → √x`.
    Sqrt, gradient: root_gradient;
    /// `x → x / (1 + e⁻ˣ)`.
    Swish, gradient: from_both;
    /// `x → y`: the tangent.
    Tan, gradient: from_input;
    /// `x → y`: the hyperbolic tangent.
    Tanh, gradient: from_output;
    /// `x → y`: `x` above `alpha`, and 0 elsewhere.
    ThresholdedRelu, args: keys::THRESHOLDED_RELU, gradient: from_output;
}

function_operators! { []
    /// `x → y`: a `uint8` that is 1 for NaN, and otherwise 0.
    IsNaN;
    /// `x, dy → dx` of the operator that it is named after.
    AbsGradient | AcosGradient | AsinGradient | AtanGradient | CosGradient | ErfGradient
        | Log1pGradient | LogitGradient | SinGradient | SoftsignGradient | TanGradient, inputs: 2;
    /// `y, dy → dx` of the operator that it is named after.
    EluGradient | HardSigmoidGradient | ReciprocalGradient | ReluGradient | ReluNGradient
        | SigmoidGradient | TanhGradient, inputs: 2, in_place: [(1, 0)];
    /// `y, dy → dx` of the operator that it is named after. `dx` takes the shape of `y`, even in
    /// the blob of a `dy` that has another.
    ClipGradient | LeakyReluGradient | SeluGradient | SoftplusGradient | ThresholdedReluGradient,
        inputs: 2;
    /// `dy, x → dx` of the operator that it is named after.
    CoshGradient | CubeGradient | GeluGradient | SinhGradient, inputs: 2;
    /// `dy, y → dx` of the operator that it is named after.
    CbrtGradient | RsqrtGradient, inputs: 2;
    /// `x, y, dy → dx` of the operator that it is named after.
    MishGradient | SwishGradient, inputs: 3;
}

fn from_input(backward: &mut Backward) -> Result<()> {
    calls([Input(0), OutputGrad(0)], [0])(inputs_survive(backward)?)
}

fn from_input_last(backward: &mut Backward) -> Result<()> {
    calls([OutputGrad(0), Input(0)], [0])(inputs_survive(backward)?)
}

fn from_both(backward: &mut Backward) -> Result<()> {
    calls([Input(0), Output(0), OutputGrad(0)], [0])(inputs_survive(backward)?)
}

fn log_gradient(backward: &mut Backward) -> Result<()> {
    inputs_survive(backward)?.call_by_roles("Div", &[OutputGrad(0), Input(0)], &[0])
}

/// The operator is its own gradient.
pub(super) fn linear(backward: &mut Backward) -> Result<()> {
    backward.call_by_roles(backward.forward().r#type(), &[OutputGrad(0)], &[0])
}

/// Caffe2 doubles `dy` in place, which spoils it for any other operator that shares it.
fn square_gradient(backward: &mut Backward) -> Result<()> {
    inputs_survive(backward)?;
    let (dy, dx) = (backward.output_grad(0)?, backward.input_grad(0));
    backward.call_without_args("Mul", &[dy, backward.input(0)], &[&dx]);
    backward.call_without_args("Scale", &[&dx], &[&dx]).set_arg("scale", 2.0);
    Ok(())
}

fn root_gradient(backward: &mut Backward) -> Result<()> {
    let (dy, dx) = (backward.output_grad(0)?, backward.input_grad(0));
    backward.call_without_args("Scale", &[dy], &[&dx]).set_arg("scale", 0.5);
    backward.call_without_args("Div", &[&dx, backward.output(0)], &[&dx]);
    Ok(())
}
