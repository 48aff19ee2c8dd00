//! Operators that rescale channels or rows.

#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{Backward, calls, from_input, from_output};

use crate::register_function_operator;

register_function_operator! {
    Softmax, gradient: from_output;
    Normalize, gradient: from_input;
    AffineChannel, gradient: affine_gradient,
        args: [("is_learnable", "Whether `scale` and `bias` get gradients. Default: no.")];
    SpatialBN, gradient: batch_norm_gradient;
    InstanceNorm, gradient: instance_norm_gradient;
    GroupNorm, gradient: group_norm_gradient;
    LayerNorm, gradient: layer_norm_gradient;
    RmsNorm;
    LRN, gradient: calls([Input(0), Output(0), OutputGrad(0)], [0]);

    SoftmaxGradient | NormalizeGradient | AffineChannelGradient | SpatialBNGradient
        | InstanceNormGradient | GroupNormGradient | LayerNormGradient | LRNGradient;
}

fn is_set(backward: &Backward, flag: &str) -> Result<bool> {
    Ok(backward.forward().get_arg(flag)?.unwrap_or(false))
}

fn affine_gradient(backward: &mut Backward) -> Result<()> {
    if is_set(backward, "is_learnable")? {
        calls([OutputGrad(0), Input(0), Input(1)], [0, 1, 2])(backward.needs_value(0, &[1]))
    } else {
        calls([OutputGrad(0), Input(1)], [0])(backward)
    }
}

fn batch_norm_gradient(backward: &mut Backward) -> Result<()> {
    if is_set(backward, "is_test")? {
        return calls([Input(0), Input(1), OutputGrad(0), Input(3), Input(4)], [0, 1, 2])(
            backward.needs_value(0, &[1]),
        );
    }
    ensure!(backward.forward().output.len() == 5, "without `is_test` it must have 5 outputs");
    backward.needs_value(0, &[0, 1]);
    let gradients = [0, 1, 2].map(|input| backward.input_grad(input));
    let dy = backward.output_grad(0)?;
    let mean = backward.output(3);
    let inverse = backward.output(4);
    let mut inputs = vec![backward.input(0), backward.input(1), dy, mean, inverse];
    if backward.forward().get_arg::<i64>("num_batches")? > Some(1) {
        // Whoever splits the batch leaves the sums where the results go.
        inputs.extend([&*gradients[1], &*gradients[2]]);
    }
    backward.call("SpatialBNGradient", &inputs, &gradients);
    Ok(())
}

fn instance_norm_gradient(backward: &mut Backward) -> Result<()> {
    let roles = [Input(0), Input(1), Input(2), OutputGrad(0), Output(1), Output(2)];
    calls(roles, [0, 1, 2])(backward.needs_value(0, &[0, 1]))
}

fn group_norm_gradient(backward: &mut Backward) -> Result<()> {
    ensure!(backward.forward().output.len() == 3, "it must also output its two statistics");
    calls([OutputGrad(0), Input(0), Input(1), Input(2), Output(1), Output(2)], [0, 1, 2])(
        backward.needs_value(0, &[0, 1]),
    )
}

fn layer_norm_gradient(backward: &mut Backward) -> Result<()> {
    let roles = [OutputGrad(0), Output(0), Output(1), Output(2), Input(0), Input(1)];
    if is_set(backward, "elementwise_affine")? {
        backward.call_by_roles("LayerNormGradient", &roles, &[0, 1, 2])
    } else {
        backward.call_by_roles("LayerNormGradient", &roles[..5], &[0])
    }
}
