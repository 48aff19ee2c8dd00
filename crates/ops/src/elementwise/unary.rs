//! Operators of one tensor.

use anyhow::Result;
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{Backward, calls, from_output};

use super::inputs_survive;
use crate::register_function_operator;

register_function_operator! {
    Abs | Erf | Log1p | Logit | Softsign, gradient: from_input;
    AbsGradient | ErfGradient | Log1pGradient | LogitGradient | SoftsignGradient;

    Clip | Elu | HardSigmoid | LeakyRelu | Reciprocal | Relu | ReluN | Selu | Sigmoid | Softplus
        | Tanh | ThresholdedRelu, gradient: from_output;
    ClipGradient | EluGradient | HardSigmoidGradient | LeakyReluGradient | ReciprocalGradient
        | ReluGradient | ReluNGradient | SeluGradient | SigmoidGradient | SoftplusGradient
        | TanhGradient | ThresholdedReluGradient;

    Cube | Gelu, gradient: from_input_last;
    CubeGradient | GeluGradient;

    Rsqrt, gradient: calls([OutputGrad(0), Output(0)], [0]);
    RsqrtGradient;

    Swish, gradient: from_both;
    SwishGradient;

    Exp, gradient: |backward| backward.call_by_roles("Mul", &[Output(0), OutputGrad(0)], &[0]);
    Log, gradient: log_gradient;
    Negative | Scale, gradient: linear;
    Sqr, gradient: square_gradient;
    Sqrt, gradient: root_gradient;

    Ceil | Floor | Sign;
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
    let dy = backward.output_grad(0)?;
    let dx = backward.input_grad(0);
    backward.call_without_args("Mul", &[dy, backward.input(0)], &[&dx]);
    backward.call_without_args("Scale", &[&dx], &[&dx]).set_arg("scale", 2.0);
    Ok(())
}

fn root_gradient(backward: &mut Backward) -> Result<()> {
    let dy = backward.output_grad(0)?;
    let dx = backward.input_grad(0);
    backward.call_without_args("Scale", &[dy], &[&dx]).set_arg("scale", 0.5);
    backward.call_without_args("Div", &[&dx, backward.output(0)], &[&dx]);
    Ok(())
}
