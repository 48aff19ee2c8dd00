//! Operators of any number of tensors of one shape.

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_net::gradient::{Backward, Role};
use doppio_proto::OperatorDef;
use doppio_signatures::elementwise::keys;

use super::pass_on;
use crate::{FunctionCall, register_function_operator};

register_function_operator! {
    /// `x0, x1, ... → y`: the sum of tensors of one shape. A single input may have any type.
    Sum, call: sum, otherwise: |_| Ok(pass_on), gradient: sum_gradient;
    /// `Sum`, for nets that name it so for integers.
    SumInt = Sum, call: sum, otherwise: |_| Ok(pass_on);
    Mean, gradient: |backward| to_each_input(backward, &[Role::OutputGrad(0)]);
    Max | Min, gradient: choice_gradient;
    WeightedSum, args: keys::WEIGHTED_SUM, gradient: weighted_sum_gradient;
    MeanGradient | MaxGradient | MinGradient | WeightedSumGradient;
}

/// A single input is only passed on.
fn sum(def: &OperatorDef) -> Result<Option<FunctionCall>> {
    Ok((def.input.len() > 1).then(|| ("Sum", FuncConfig::new())))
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
