//! Picking slices by index.

use anyhow::{Result, ensure};
use doppio_net::gradient::Role::{Input, OutputGrad};
use doppio_net::gradient::{Backward, Gradient, Role, calls};

use crate::register_function_operator;

const BACKWARD_INPUTS: [Role; 3] = [Input(0), Input(1), OutputGrad(0)];

register_function_operator! {
    Gather, moves_strings: true, gradient: gather_gradient,
        args: [("dense_gradient", "Makes the gradient dense on axis 0, as it is on others. Default: 0.")];
    BatchGather, moves_strings: true, gradient: calls(BACKWARD_INPUTS, [0]);
    BatchGatherGradient;
}

fn gather_gradient(backward: &mut Backward) -> Result<()> {
    let forward = backward.forward();
    let dense: Option<bool> = forward.get_arg("dense_gradient")?;
    if forward.get_arg("axis")?.unwrap_or(0i64) != 0 {
        ensure!(dense != Some(false), "a sparse gradient is possible only on axis 0");
        return backward.call_by_roles("BatchGatherGradient", &BACKWARD_INPUTS, &[0]);
    }
    if dense == Some(true) {
        return backward.call_by_roles("SparseToDense", &[Input(1), OutputGrad(0), Input(0)], &[0]);
    }
    let indices = backward.input(1).to_owned();
    let values = backward.output_grad(0)?.to_owned();
    backward.set_input_grad(0, Gradient::Sparse { indices, values });
    Ok(())
}
