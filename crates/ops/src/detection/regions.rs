//! Pooling regions of interest into grids of one size.

use anyhow::{Result, ensure};
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::calls;
use doppio_net::{OpContext, register_operator};
use doppio_signatures::detection::{Grid, RoiAlign};

use crate::FunctionOp;

register_operator! {
    /// `x, rois → y`: cuts each region into bins, and averages bilinear samples of each bin.
    ///
    /// A region is `x1 y1 x2 y2`, after its image's index if there are several images.
    RoIAlign = FunctionOp::new, inputs: 2, pure: true, args: Grid::KEYS, args: RoiAlign::KEYS,
        gradient: calls([Input(0), Input(1), OutputGrad(0)], [0]);
    /// `RoIAlign` of regions `x y width height degrees`, turned counter-clockwise about their centres.
    RoIAlignRotated = FunctionOp::new, inputs: 2, pure: true, args: Grid::KEYS, args: RoiAlign::KEYS,
        gradient: calls([Input(0), Input(1), OutputGrad(0)], [0]);
    /// `x, rois, dy → dx` of the operator that it is named after.
    RoIAlignGradient | RoIAlignRotatedGradient = FunctionOp::new, inputs: 3, pure: true;
    /// `x, rois → y, argmax?`: the largest pixel of each bin, and its index in the image or -1.
    RoIPool = pool, inputs: 2, outputs: 1..=2, pure: true, args: Grid::KEYS,
        args: [("is_test", "Whether there is no `argmax`. Default: 0.")],
        gradient: calls([Input(0), Input(1), Output(1), OutputGrad(0)], [0]);
    /// `x, rois, argmax, dy → dx` of `RoIPool`.
    RoIPoolGradient = FunctionOp::new, inputs: 4, pure: true;
}

fn pool(cx: &OpContext) -> Result<FunctionOp> {
    ensure!(
        cx.arg_or("is_test", false)? == (cx.outputs().len() == 1),
        "expected one output with `is_test` and two without it"
    );
    FunctionOp::new(cx)
}
