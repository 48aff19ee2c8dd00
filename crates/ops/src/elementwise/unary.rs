//! Operators of one tensor.

use anyhow::Result;
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{Backward, calls, from_output};

use super::inputs_survive;
use crate::register_function_operator;

register_function_operator! {
    Abs | Acos | Asin | Atan | Cos | Erf | Log1p | Logit | Sin | Softsign | Tan,
        gradient: from_input;
    AbsGradient | AcosGradient | AsinGradient | AtanGradient | CosGradient | ErfGradient
        | Log1pGradient | LogitGradient | SinGradient | SoftsignGradient | TanGradient;

    Clip | Elu | HardSigmoid | LeakyRelu | Reciprocal | Relu | ReluN | Selu | Sigmoid | Softplus
        | Tanh | ThresholdedRelu, gradient: from_output;
    ClipGradient | EluGradient | HardSigmoidGradient | LeakyReluGradient | ReciprocalGradient
        | ReluGradient | ReluNGradient | SeluGradient | SigmoidGradient | SoftplusGradient
        | TanhGradient | ThresholdedReluGradient;

    Cosh | Cube | Gelu | Sinh, gradient: from_input_last;
    CoshGradient | CubeGradient | GeluGradient | SinhGradient;

    Cbrt | Rsqrt, gradient: calls([OutputGrad(0), Output(0)], [0]);
    CbrtGradient | RsqrtGradient;

    Mish | Swish, gradient: from_both;
    MishGradient | SwishGradient;

    Exp, gradient: |backward| backward.call_by_roles("Mul", &[Output(0), OutputGrad(0)], &[0]);
    Log, gradient: log_gradient;
    Negative | Scale, gradient: linear;
    Sqr, gradient: square_gradient;
    Sqrt, gradient: root_gradient;

    Ceil | Floor | IsNaN | Mod | Not | ReplaceNaN | Sign;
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
