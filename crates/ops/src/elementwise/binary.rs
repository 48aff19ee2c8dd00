//! Operators of two tensors that broadcast.

use anyhow::{Context, Result};
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{Backward, calls};
use doppio_proto::OperatorDef;
use doppio_signatures::elementwise::keys;

use super::inputs_survive;
use crate::{FunctionCall, config_from_args, register_function_operator};

register_function_operator! {
    Add | Sub, gradient: from_operands;
    Mul, gradient: |backward| from_operands(backward.needs_value(0, &[1]).needs_value(1, &[0]));
    Div, gradient: quotient_gradient;
    PRelu, gradient: prelu_gradient;
    AddGradient | SubGradient | MulGradient | DivGradient | PReluGradient;
    HardSwish | SwiGlu;

    /// `a, [b] → y`: `a` to the power `b` or `exponent`. Without `broadcast`, the shapes must be
    /// equal.
    Pow, inputs: 1..=2, args: keys::POW, call: power,
        gradient: |backward| match backward.forward().input.len() {
            1 => fixed_power_gradient(backward),
            _ => power_gradient(inputs_survive(backward)?),
        };

    And | Or | Xor | BitwiseAnd | BitwiseOr | BitwiseXor;
    EQ | NE | LT | LE | GT | GE;
    SumReduceLike;
}

fn from_operands(backward: &mut Backward) -> Result<()> {
    calls([OutputGrad(0), Input(0), Input(1)], [0, 1])(backward)
}

/// It takes only the shape of the dividend.
fn quotient_gradient(backward: &mut Backward) -> Result<()> {
    calls([OutputGrad(0), Input(0), Input(1), Output(0)], [0, 1])(backward.needs_value(1, &[0, 1]))
}

fn prelu_gradient(backward: &mut Backward) -> Result<()> {
    calls([Output(0), OutputGrad(0), Input(0), Input(1)], [0, 1])(inputs_survive(backward)?)
}

fn power(def: &OperatorDef) -> Result<Option<FunctionCall>> {
    let function = if def.input.len() == 1 { "PowScalar" } else { "Pow" };
    Ok(Some((function, config_from_args(def)?)))
}

fn fixed_power_gradient(backward: &mut Backward) -> Result<()> {
    let exponent: f32 =
        backward.forward().get_arg("exponent")?.context("argument `exponent` is missing")?;
    let x = backward.input(0);
    let dy = backward.output_grad(0)?;
    let dx = backward.input_grad(0);
    let in_place = x == backward.output(0);
    let slope = if dx == dy { format!("{dx}_autogen_slope") } else { dx.clone() };
    // A constant has no slope, even at 0. In place, `x` holds the power.
    let lowered = match exponent {
        0.0 => 0.0,
        _ if in_place => (exponent - 1.0) / exponent,
        _ => exponent - 1.0,
    };
    backward.call_without_args("Pow", &[x], &[&slope]).set_arg("exponent", lowered);
    backward.call_without_args("Mul", &[&slope, dy], &[&dx]);
    backward.call_without_args("Scale", &[&dx], &[&dx]).set_arg("scale", exponent);
    Ok(())
}

/// `da = b aᵇ⁻¹ dy` and `db = y ln(a) dy`.
fn power_gradient(backward: &mut Backward) -> Result<()> {
    let a = backward.input(0);
    let b = backward.input(1);
    let y = backward.output(0);
    let dy = backward.output_grad(0)?;
    let da = &*backward.input_grad(0);
    let db = &*backward.input_grad(1);
    let terms = &*format!("{db}_autogen_pre_red");
    backward.call_without_args("ConstantFill", &[b], &[db]).set_arg("value", 1.0);
    backward.call_without_args("Sub", &[b, db], &[db]);
    backward.call("Pow", &[a, db], &[da]);
    backward.call_without_args("Mul", &[da, dy], &[da]);
    backward.call("Mul", &[da, b], &[da]);
    backward.call_without_args("Log", &[a], &[terms]);
    backward.call_without_args("Mul", &[terms, y], &[terms]);
    if backward.forward().get_arg("broadcast")?.unwrap_or(false) {
        backward.call_without_args("Mul", &[terms, dy], &[terms]);
        backward.call("SumReduceLike", &[terms, b], &[db]);
    } else {
        backward.call_without_args("Mul", &[terms, dy], &[db]);
    }
    Ok(())
}
