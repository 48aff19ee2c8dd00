//! Operators that rescale channels or rows.

#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{Backward, calls, from_input, from_output};
use doppio_net::register_operator;
use doppio_signatures::normalization::{
    BatchNorm, ChannelAxis, GroupNorm, LayerNorm, Normalize, ResponseNorm, Softmax,
};

use crate::FunctionOp;

register_operator! {
    /// `x → y`: the exponentials of each row of `x`, flattened to a matrix, divided by their sum.
    Softmax = FunctionOp::new, inputs: 1, outputs: 1, pure: true, in_place: [(0, 0)],
        args: Softmax::KEYS, gradient: from_output;
    /// `y, dy → dx` of `Softmax`.
    SoftmaxGradient = FunctionOp::new, inputs: 2, outputs: 1, pure: true;

    /// `x → y`: scales the vectors along an axis to unit length.
    Normalize = FunctionOp::new, inputs: 1, outputs: 1, pure: true, args: Normalize::KEYS,
        gradient: from_input;
    /// `x, dy → dx` of `Normalize`.
    NormalizeGradient = FunctionOp::new, inputs: 2, outputs: 1, pure: true;

    /// `x, scale, bias → y`: scales and shifts each channel.
    AffineChannel = FunctionOp::new, inputs: 3, outputs: 1, pure: true, in_place: [(0, 0)],
        args: [ChannelAxis::ORDER, ("is_learnable", "Whether `scale` and `bias` get gradients. Default: no.")],
        gradient: affine_gradient;
    /// `dy, scale → dx`, or `dy, x, scale → dx, dscale, dbias`, of `AffineChannel`.
    AffineChannelGradient = FunctionOp::new, inputs: 2..=3, outputs: 1..=3, pure: true;

    /// Batch normalisation: `y = (x - mean) / √(variance + epsilon) * scale + bias` in each channel.
    ///
    /// With `is_test`, it is `x, scale, bias, mean, variance → y`. Otherwise it normalises by the
    /// batch's own statistics, and has four more outputs: the running `mean` and `variance`,
    /// updated, and the batch's mean and inverse deviation.
    SpatialBN = FunctionOp::new, inputs: 5..=7, outputs: 1..=5, pure: true,
        in_place: [(0, 0), (3, 1), (4, 2)], args: BatchNorm::KEYS, gradient: batch_norm_gradient;
    /// `x, scale, dy, mean, inverse deviation → dx, dscale, dbias` of `SpatialBN`. With `is_test`
    /// the fifth input is the variance.
    SpatialBNGradient = FunctionOp::new, inputs: 5..=7, outputs: 3, pure: true;

    /// `x, scale, bias → y[, mean, inverse deviation]`: normalises each channel of each sample.
    InstanceNorm = FunctionOp::new, inputs: 3, outputs: 1..=3, pure: true, in_place: [(0, 0)],
        args: GroupNorm::KEYS,
        gradient: instance_norm_gradient;
    /// `x, scale, bias, dy[, mean, inverse deviation] → dx, dscale, dbias` of `InstanceNorm`.
    InstanceNormGradient = FunctionOp::new, inputs: 4..=6, outputs: 3, pure: true;

    /// `x, scale, bias → y[, mean, inverse deviation]`: normalises each group of neighbouring
    /// channels in each sample. The gradient needs all three outputs.
    GroupNorm = FunctionOp::new, inputs: 3, outputs: 1..=3, pure: true, in_place: [(0, 0)],
        args: GroupNorm::KEYS, args: [GroupNorm::GROUP], gradient: group_norm_gradient;
    /// `dy, x, scale, bias, mean, inverse deviation → dx, dscale, dbias` of `GroupNorm`.
    GroupNormGradient = FunctionOp::new, inputs: 6, outputs: 3, pure: true;

    /// `x[, scale, bias] → y, mean, deviation`: normalises each row of `x`, flattened to a matrix.
    LayerNorm = FunctionOp::new, inputs: 1..=3, outputs: 3, pure: true, args: LayerNorm::KEYS,
        gradient: layer_norm_gradient;
    /// `dy, y, mean, deviation, x[, scale] → dx[, dscale, dbias]` of `LayerNorm`.
    LayerNormGradient = FunctionOp::new, inputs: 5..=6, outputs: 1..=3, pure: true;

    /// `x → y[, denominator]`: `y = x / denominator^beta`, where the denominator is `bias` plus
    /// `alpha` times the mean square of a window of channels.
    LRN = FunctionOp::new, inputs: 1, outputs: 1..=2, pure: true, args: ResponseNorm::KEYS,
        gradient: calls([Input(0), Output(0), OutputGrad(0)], [0]);
    /// `x, y, dy → dx` of `LRN`.
    LRNGradient = FunctionOp::new, inputs: 3, outputs: 1, pure: true;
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
    let (dy, mean, inverse) = (backward.output_grad(0)?, backward.output(3), backward.output(4));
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
