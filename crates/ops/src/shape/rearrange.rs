//! Permuting, slicing and repeating.

use anyhow::{Result, ensure};
use doppio_net::gradient::Role::{Input as X, OutputGrad};
use doppio_net::gradient::{Backward, calls};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_proto::OperatorDef;
use doppio_tensor::{Shape, Tensor};

use super::{MovementOp, integers, undone_by};
use crate::lengths::Lengths;
use crate::register_function_operator;

register_function_operator! {
    Transpose, moves_strings: true, gradient: transpose_gradient;
    NCHW2NHWC, moves_strings: true, gradient: undone_by("NHWC2NCHW");
    NHWC2NCHW, moves_strings: true, gradient: undone_by("NCHW2NHWC");
    ChannelShuffle, moves_strings: true, gradient: undone_by("ChannelShuffleGradient");
    ChannelShuffleGradient, moves_strings: true;

    /// `x, (starts, ends)? → y`: cuts out a box. A negative bound counts from -1, the end. The
    /// bounds may be inputs, in place of the arguments.
    Slice, inputs: 1..=3, moves_strings: true, otherwise: |cx| slice(cx, 1),
        gradient: calls([X(0), X(1), X(2), OutputGrad(0)], [0]);
    /// `x, (starts, ends)?, dy → dx` of `Slice`.
    SliceGradient, inputs: 2..=4, moves_strings: true, otherwise: |cx| slice(cx, 2);

    /// `x, tiles?, axis? → y`: repeats a tensor along an axis. Either setting may be an input, in
    /// place of the argument.
    Tile, inputs: 1..=3, moves_strings: true, otherwise: tile,
        gradient: calls([OutputGrad(0), X(1), X(2)], [0]);
    /// `dy, tiles?, axis? → dx` of `Tile`.
    TileGradient, inputs: 1..=3, otherwise: tile;

    /// `x, shape → y`: broadcasts a tensor against a shape. A size below 1 keeps that of `x`.
    Expand, inputs: 2, supplies: ["shape"], create: expand,
        gradient: calls([OutputGrad(0), X(0)], [0]);
    ExpandGradient;
}

register_operator! {
    /// `x, repeats → y`: repeats a tensor along each of its axes.
    NumpyTile = |_| Ok(tile_each_axis()), inputs: 2, pure: true;
}

fn tile_each_axis() -> impl Operator {
    let mut partial = Tensor::default();
    move |io: &mut Io| {
        let [x, repeats] = io.inputs()?;
        repeats.expect_shape(&[x.rank()])?;
        let repeats = Lengths::of(repeats)?;
        let sizes = x.shape().iter().zip(repeats.iter());
        let y = io.output(0);
        y.resize(x.dtype(), &Shape::from_iter(sizes.map(|(size, n)| size.saturating_mul(n))))?;
        if y.is_empty() {
            return Ok(());
        }
        y.copy_from(&x)?;
        for (axis, times) in repeats.iter().enumerate().filter(|&(_, times)| times > 1) {
            std::mem::swap(y, &mut partial);
            let mut shape = Shape::from_slice(partial.shape());
            let run: usize = shape[axis..].iter().product();
            shape[axis] *= times;
            y.resize(x.dtype(), &shape)?;
            for copy in 0..y.len() / run {
                y.copy_range(copy * run, &partial, copy / times * run, run)?;
            }
        }
        Ok(())
    }
}

fn transpose_gradient(backward: &mut Backward) -> Result<()> {
    let axes: Option<Vec<usize>> = backward.forward().get_arg("axes")?;
    let dy = backward.output_grad(0)?;
    let dx = backward.input_grad(0);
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
    Ok(MovementOp::configured(cx, cx.def().r#type(), 1..1 + bounds, |def, bounds| {
        set_list(def, "starts", bounds[0])?;
        set_list(def, "ends", bounds[1])
    }))
}

fn expand(cx: &OpContext) -> Result<MovementOp> {
    Ok(MovementOp::configured(cx, "Expand", 1..2, |def, shape| set_list(def, "shape", shape[0])))
}

fn set_list(def: &mut OperatorDef, name: &str, list: Input) -> Result<()> {
    def.set_arg(name, &integers(list)?[..]);
    Ok(())
}

fn tile(cx: &OpContext) -> Result<MovementOp> {
    Ok(MovementOp::configured(cx, cx.def().r#type(), 1..3, |def, settings| {
        for (name, &setting) in ["tiles", "axis"].into_iter().zip(settings) {
            let [value] = integers(setting)?[..] else {
                return Err(setting.mismatch("one integer"));
            };
            def.set_arg(name, value);
        }
        Ok(())
    }))
}
