//! Padding and resizing batches of `float32` images.

use anyhow::Result;
use doppio_net::gradient::Role::{Input, OutputGrad};
use doppio_net::gradient::calls;
use doppio_net::{OpContext, register_operator};
use doppio_tensor::Device;

use super::MovementOp;
use crate::FunctionOp;

const ORDER: (&str, &str) = ("order", "`NCHW` (the default) or `NHWC`.");
const SCALES: [(&str, &str); 2] = [
    ("height_scale", "The factor on the height, unless it is an input. Default: 1."),
    ("width_scale", "The factor on the width, unless it is an input. Default: 1."),
];

register_operator! {
    /// Adds margins to images.
    PadImage = FunctionOp::new, pure: true, gradient: calls([OutputGrad(0)], [0]),
        args: [
            ("pads", "The top, left, bottom and right margins; a negative one crops. Default: 0."),
            ("pad_t", "With all of `pad_l`, `pad_b` and `pad_r`: the same margins, one by one."),
            ("pad", "The margin on every side."),
            ("mode", "`constant` (the default), `reflect` or `edge`."),
            ("value", "The constant. Default: 0."),
            ORDER,
        ];
    /// `dy → dx` of `PadImage`.
    PadImageGradient = FunctionOp::new, pure: true;
    /// `x, scales? → y`: resizes images by repeating or dropping pixels.
    ResizeNearest = |cx| scaled_by_input(cx, 1), inputs: 1..=2, pure: true,
        gradient: calls([OutputGrad(0), Input(0), Input(1)], [0]), args: SCALES, args: [ORDER];
    /// `x, scales? → y`: resizes NCHW images by interpolating, with the corner pixels aligned.
    UpsampleBilinear = |cx| scaled_by_input(cx, 1), inputs: 1..=2, pure: true,
        gradient: calls([OutputGrad(0), Input(0), Input(1)], [0]), args: SCALES;
    /// `dy, x, scales? → dx` of the operator that it is named after.
    ResizeNearestGradient | UpsampleBilinearGradient = |cx| scaled_by_input(cx, 2), inputs: 2..=3,
        pure: true;
}

fn scaled_by_input(cx: &OpContext, input: usize) -> Result<MovementOp> {
    MovementOp::configured(cx, cx.def().r#type(), input..input + 1, |def, scales| {
        let Ok(&[height, width]) = scales[0].to_device(Device::Cpu)?.data::<f32>() else {
            return Err(scales[0].mismatch("two float32 factors, for the height and the width"));
        };
        def.set_arg("height_scale", height);
        def.set_arg("width_scale", width);
        Ok(())
    })
}
