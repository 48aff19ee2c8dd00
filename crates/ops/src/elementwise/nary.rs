//! Operators of any number of tensors of one shape.

use anyhow::Result;
use doppio_net::gradient::{Backward, Role};
use doppio_net::{OpContext, Operator, register_operator};
use doppio_signatures::elementwise::keys;

use super::{function_operators, function_or_copy};
use crate::FunctionOp;

register_operator! {
    /// `x0, x1, ... → y`: the sum of tensors of one shape. A single input may have any type.
    Sum = sum, inputs: 1.., pure: true, in_place_if: |_, _| true, gradient: sum_gradient;
}

function_operators! { [inputs: 1.., in_place_if: |_, _| true]
    /// `x0, x1, ... → y`: the mean of tensors of one shape.
    Mean, gradient: |backward| to_each_input(backward, &[Role::OutputGrad(0)]);
    /// `x0, x1, ... → y`: the largest at each position of tensors of one shape.
    Max, gradient: choice_gradient;
    /// `x0, x1, ... → y`: the smallest at each position of tensors of one shape.
    Min, gradient: choice_gradient;
    /// `x0, w0, x1, w1, ... → y`: the sum of each tensor times its weight, which has one element.
    WeightedSum, inputs: 2.., in_place: [(0, 0)], args: keys::WEIGHTED_SUM,
        gradient: weighted_sum_gradient;
}

function_operators! { [outputs: 1..]
    /// `dy → dx0, dx1, ...` of `Mean`.
    MeanGradient;
    /// `y, dy, x0, x1, ... → dx0, dx1, ...` of the operator that it is named after.
    MaxGradient | MinGradient, inputs: 3..;
    /// `dy, x0, w0, x1, w1, ... → dx0, dx1, ..., [dw0, dw1, ...]` of `WeightedSum`.
    WeightedSumGradient, inputs: 3.., args: keys::WEIGHTED_SUM;
}

fn sum(cx: &OpContext) -> Result<impl Operator + use<>> {
    Ok(function_or_copy((cx.inputs().len() > 1).then(|| FunctionOp::new(cx)).transpose()?))
}

fn sum_gradient(backward: &mut Backward) -> Result<()> {
    if let Some(gradient) = backward.find_output_grad(0) {
        (0..backward.forward().input.len())
            .for_each(|input| backward.set_input_grad(input, gradient.clone()));
    }
    Ok(())
}

fn to_each_input(backward: &mut Backward, reads: &[Role]) -> Result<()> {
    let forward = backward.forward();
    backward.call_by_roles(
        &format!("{}Gradient", forward.r#type()),
        reads,
        &Vec::from_iter(0..forward.input.len()),
    )
}

fn and_inputs(backward: &Backward, first: &[Role]) -> Vec<Role> {
    first.iter().copied().chain((0..backward.forward().input.len()).map(Role::Input)).collect()
}

fn choice_gradient(backward: &mut Backward) -> Result<()> {
    let count = backward.forward().input.len();
    // A single input is chosen whatever its value.
    for input in (0..count).filter(|_| count > 1) {
        backward.needs_value(input, &[input]);
    }
    to_each_input(backward, &and_inputs(backward, &[Role::Output(0), Role::OutputGrad(0)]))
}

fn weighted_sum_gradient(backward: &mut Backward) -> Result<()> {
    let count = backward.forward().input.len();
    let mut of = Vec::from_iter((0..count).step_by(2));
    if backward.forward().get_arg("grad_on_w")?.unwrap_or(false) {
        of.extend((1..count).step_by(2));
        backward.needs_value(0, &[1]);
    }
    backward.call_by_roles(
        "WeightedSumGradient",
        &and_inputs(backward, &[Role::OutputGrad(0)]),
        &of,
    )
}
