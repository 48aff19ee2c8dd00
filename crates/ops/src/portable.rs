//! The operators that `doppio-portable` declares beside their functions.

use anyhow::{Result, ensure};
use doppio_net::gradient::{Backward, Role, none};
use doppio_portable::declarations;

use crate::{FunctionOperatorOptions, register_function_operator};

// These have gradients that a declaration cannot describe.
register_function_operator! {
    IntegralImage, gradient: integral_image_gradient;
    RowMul, gradient: row_mul_gradient;
}

/// Each of them, with the module that declares it.
pub(crate) fn registrations() -> impl Iterator<Item = (&'static str, FunctionOperatorOptions)> {
    declarations().map(|declared| {
        let mut options = FunctionOperatorOptions::new(declared.name, declared.name, "");
        if let Some((op_type, inputs, of)) = declared.gradient {
            options =
                options.gradient(move |backward| call_gradient(backward, op_type, inputs, of));
        } else if declared.stops_gradient {
            options = options.gradient(none);
        }
        (declared.module, options)
    })
}

fn call_gradient(
    backward: &mut Backward,
    op_type: &str,
    inputs: &[Role],
    of: &[usize],
) -> Result<()> {
    let forward = backward.forward();
    for (index, name) in forward.input.iter().enumerate() {
        let is_lost = inputs.contains(&Role::Input(index)) && forward.output.contains(name);
        ensure!(!is_lost, "it needs `{name}`, which the operator overwrites");
    }
    backward.call_by_roles(op_type, inputs, of)
}

fn integral_image_gradient(backward: &mut Backward) -> Result<()> {
    let inputs = [backward.input(0), backward.output_grad(0)?];
    let dx = backward.input_grad(0);
    backward.call("IntegralImageGradient", &inputs, &[dx]).set_arg("exact", 1);
    Ok(())
}

fn row_mul_gradient(backward: &mut Backward) -> Result<()> {
    let dy = backward.output_grad(0)?;
    let dweights = backward.needs_value(0, &[1]).input_grad(1);
    let terms = format!("_{dweights}_terms");
    backward.call("Mul", &[dy, backward.input(0)], &[&terms]);
    backward.call("ReduceTailSum", &[terms], &[dweights]);
    backward.call_by_roles("RowMul", &[Role::OutputGrad(0), Role::Input(1)], &[0])
}

#[cfg(test)]
mod tests {
    use doppio_function_registry::testing::uniform;

    use crate::testing::Run;

    #[test]
    fn gradients_of_several_steps_match_finite_differences() {
        Run::new("IntegralImage", [uniform(&[1, 2, 3, 4])]).check_gradient(&[0]);
        Run::new("RowMul", [uniform(&[3, 2]), uniform(&[3])]).check_gradient(&[0, 1]);
        let inputs = [&[2, 3, 4][..], &[3, 2, 3, 2], &[3, 2]].map(uniform);
        Run::new("LC1D", inputs).arg("kernel", 2).check_gradient(&[0, 1, 2]);
    }
}
