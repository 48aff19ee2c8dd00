//! Picking slices by index.

use anyhow::{Result, ensure};
use doppio_net::gradient::Role::{Input, OutputGrad};
use doppio_net::gradient::{Backward, Gradient, Role, calls};
use doppio_net::register_operator;

use crate::FunctionOp;
use crate::shape::MovementOp;

const MATCH_OUTER: (&str, &str) = (
    "match_outer",
    "`indices` starts with the axes of `x` before the gathered one, with a list for each. Default: 0.",
);
const BACKWARD_INPUTS: [Role; 3] = [Input(0), Input(1), OutputGrad(0)];

register_operator! {
    /// `x, indices → y`: picks slices of `x` along an axis, which the axes of `indices` replace.
    Gather = MovementOp::new, inputs: 2, pure: true, gradient: gather_gradient,
        args: [
            ("axis", "The axis. Default: 0."),
            ("wrap_indices", "Negative indices count from the end. Default: 1 on axis 0."),
            ("dense_gradient", "Makes the gradient dense on axis 0, as it is on others. Default: 0."),
            MATCH_OUTER,
        ];
    /// `Gather` along axis 1.
    BatchGather = MovementOp::new, inputs: 2, pure: true, gradient: calls(BACKWARD_INPUTS, [0]),
        args: [MATCH_OUTER];
    /// `x, indices, dy → dx` of `BatchGather`, or of `Gather` with an `axis`.
    BatchGatherGradient = FunctionOp::new, inputs: 3, pure: true,
        args: [("axis", "The axis. Default: 1."), MATCH_OUTER];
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
    let (indices, values) = (backward.input(1).to_owned(), backward.output_grad(0)?.to_owned());
    backward.set_input_grad(0, Gradient::Sparse { indices, values });
    Ok(())
}
