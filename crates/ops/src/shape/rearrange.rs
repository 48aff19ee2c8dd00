//! Permuting, slicing and repeating.

use anyhow::{Result, ensure};
use doppio_net::gradient::Role::{Input as X, OutputGrad};
use doppio_net::gradient::{Backward, calls};
use doppio_net::{Input, OpContext, register_operator};
use doppio_proto::OperatorDef;

use super::{MovementOp, integers, undone_by};

const SHUFFLE_ARGS: [(&str, &str); 2] =
    [("group", "The number of groups. Default: 1."), ("order", "`NCHW` (the default) or `NHWC`.")];

register_operator! {
    /// Permutes the axes.
    Transpose = MovementOp::new, pure: true, gradient: transpose_gradient,
        args: [("axes", "The input axis that each output axis is. Default: reversed.")];
    /// Moves the channels from the second axis to the last.
    NCHW2NHWC = MovementOp::new, pure: true, gradient: undone_by("NHWC2NCHW");
    /// Moves the channels from the last axis to the second.
    NHWC2NCHW = MovementOp::new, pure: true, gradient: undone_by("NCHW2NHWC");
    /// Interleaves groups of channels.
    ChannelShuffle = MovementOp::new, pure: true, gradient: undone_by("ChannelShuffleGradient"),
        args: SHUFFLE_ARGS;
    /// `dy → dx` of `ChannelShuffle`.
    ChannelShuffleGradient = MovementOp::new, pure: true, args: SHUFFLE_ARGS;
    /// `x, (starts, ends)? → y`: cuts out a box. A negative bound counts from -1, the end.
    Slice = |cx| slice(cx, 1), inputs: 1..=3, pure: true,
        gradient: calls([X(0), X(1), X(2), OutputGrad(0)], [0]),
        args: [
            ("starts", "Where the box starts on each leading axis, unless that is an input."),
            ("ends", "Where it stops, exclusive, unless that is an input."),
        ];
    /// `x, (starts, ends)?, dy → dx` of `Slice`.
    SliceGradient = |cx| slice(cx, 2), inputs: 2..=4, pure: true;
    /// `x, tiles?, axis? → y`: repeats a tensor along an axis.
    Tile = tile, inputs: 1..=3, pure: true, gradient: calls([OutputGrad(0), X(1), X(2)], [0]),
        args: [
            ("tiles", "The number of copies, unless it is an input."),
            ("axis", "The axis, unless it is an input."),
        ];
    /// `dy, tiles?, axis? → dx` of `Tile`.
    TileGradient = tile, inputs: 1..=3, pure: true;
    /// `x, shape → y`: broadcasts a tensor against a shape. A size below 1 keeps that of `x`.
    Expand = expand, inputs: 2, pure: true, gradient: calls([OutputGrad(0), X(0)], [0]);
    /// `dy, x → dx` of `Expand`.
    ExpandGradient = MovementOp::new, inputs: 2, pure: true;
}

fn transpose_gradient(backward: &mut Backward) -> Result<()> {
    let axes: Option<Vec<usize>> = backward.forward().get_arg("axes")?;
    let (dy, dx) = (backward.output_grad(0)?, backward.input_grad(0));
    let op = backward.call("Transpose", &[dy], &[dx]);
    if let Some(axes) = axes {
        let mut inverse = Vec::from_iter(0..axes.len() as i64);
        inverse.sort_by_key(|&axis| axes[axis as usize]);
        op.set_arg("axes", inverse);
    }
    Ok(())
}

/// The operator has `tensors` inputs apart from the bounds.
fn slice(cx: &OpContext, tensors: usize) -> Result<MovementOp> {
    let bounds = cx.inputs().len() - tensors;
    ensure!(bounds != 1, "give both starts and ends as inputs, or neither");
    MovementOp::configured(cx, cx.def().r#type(), 1..1 + bounds, |def, bounds| {
        set_list(def, "starts", bounds[0])?;
        set_list(def, "ends", bounds[1])
    })
}

fn expand(cx: &OpContext) -> Result<MovementOp> {
    MovementOp::configured(cx, "Expand", 1..2, |def, shape| set_list(def, "shape", shape[0]))
}

fn set_list(def: &mut OperatorDef, name: &str, list: Input) -> Result<()> {
    def.set_arg(name, &integers(list)?[..]);
    Ok(())
}

fn tile(cx: &OpContext) -> Result<MovementOp> {
    MovementOp::configured(cx, cx.def().r#type(), 1..3, |def, settings| {
        for (name, &setting) in ["tiles", "axis"].into_iter().zip(settings) {
            let [value] = integers(setting)?[..] else {
                return Err(setting.mismatch("one integer"));
            };
            def.set_arg(name, value);
        }
        Ok(())
    })
}
