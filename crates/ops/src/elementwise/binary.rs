//! Operators of two tensors that broadcast.

use anyhow::{Context, Result};
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{Backward, calls};
use doppio_net::{OpContext, register_operator};
use doppio_signatures::elementwise::keys;

use super::{function_operators, inputs_survive};
use crate::FunctionOp;

function_operators! { [inputs: 2, args: keys::BROADCAST, in_place: [(0, 0), (1, 0)]]
    /// `a, b → a + b`. Integers wrap.
    Add, gradient: from_operands;
    /// `a, b → a - b`. Integers wrap.
    Sub, gradient: from_operands;
    /// `a, b → a b`. Integers wrap.
    Mul, gradient: |backward| from_operands(backward.needs_value(0, &[1]).needs_value(1, &[0]));
    /// `a, b → a / b`. Integers round towards 0, and dividing them by 0 is an error.
    Div, gradient: quotient_gradient;
    /// `a, b → y`: whether both flags are set.
    And;
    /// `a, b → y`: whether either flag is set.
    Or;
    /// `a, b → y`: whether exactly one flag is set.
    Xor;
    /// `a, b → y`: the bits that are set in both.
    BitwiseAnd;
    /// `a, b → y`: the bits that are set in either.
    BitwiseOr;
    /// `a, b → y`: the bits that are set in exactly one.
    BitwiseXor;
}

function_operators! { [inputs: 2, args: keys::BROADCAST]
    /// `a, b → flags`: whether `a = b`.
    EQ;
    /// `a, b → flags`: whether `a ≠ b`.
    NE;
    /// `a, b → flags`: whether `a < b`.
    LT;
    /// `a, b → flags`: whether `a ≤ b`.
    LE;
    /// `a, b → flags`: whether `a > b`.
    GT;
    /// `a, b → flags`: whether `a ≥ b`.
    GE;
    /// `dy, a, b → da, db` of the operator that it is named after.
    AddGradient | SubGradient | MulGradient, inputs: 3, outputs: 2;
    /// `dy, a, b, y → da, db` of `Div`, or `b, y, dy → da, db` where `a` has the shape of `y`.
    DivGradient, inputs: 3..=4, outputs: 2;
}

function_operators! { [inputs: 2]
    /// `x, slopes → y`: `x` from 0 on, and below that `x` times one slope or its channel's.
    PRelu, args: keys::PRELU, in_place: [(0, 0)], gradient: prelu_gradient;
    /// `y, dy, x, slopes → dx, dslopes` of `PRelu`.
    PReluGradient, inputs: 4, outputs: 2, args: keys::PRELU;
    /// `a, b → y`: sums `a` to the shape of `b`, over the axes along which `broadcast` repeats `b`.
    SumReduceLike, args: keys::AXIS;
}

register_operator! {
    /// `a, [b] → y`: `a` to the power `b` or `exponent`. Without `broadcast`, the shapes must be
    /// equal.
    Pow = power, inputs: 1..=2, pure: true, in_place: [(0, 0), (1, 0)],
        args: keys::POW, args: keys::BROADCAST,
        gradient: |backward| match backward.forward().input.len() {
            1 => fixed_power_gradient(backward),
            _ => power_gradient(inputs_survive(backward)?),
        };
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

fn power(cx: &OpContext) -> Result<FunctionOp> {
    FunctionOp::named(cx, if cx.inputs().len() == 1 { "PowScalar" } else { "Pow" })
}

fn fixed_power_gradient(backward: &mut Backward) -> Result<()> {
    let exponent: f32 =
        backward.forward().get_arg("exponent")?.context("argument `exponent` is missing")?;
    let (x, dy, dx) = (backward.input(0), backward.output_grad(0)?, backward.input_grad(0));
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
    let (a, b, y, dy) =
        (backward.input(0), backward.input(1), backward.output(0), backward.output_grad(0)?);
    let (da, db) = (&*backward.input_grad(0), &*backward.input_grad(1));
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
