//! Padding and resizing batches of `float32` images.

use anyhow::{Result, ensure};
use doppio_function_registry::FuncConfig;
use doppio_net::OpContext;
use doppio_net::gradient::Role::{Input, OutputGrad};
use doppio_net::gradient::{calls, from_input};
use doppio_proto::OperatorDef;
use doppio_tensor::Device;

use super::MovementOp;
use crate::{FunctionCall, register_function_operator};

register_function_operator! {
    PadImage, gradient: calls([OutputGrad(0)], [0]);
    PadImageGradient;

    /// `x, scales? → y`: resizes images by repeating or dropping pixels. The two factors may be an
    /// input, in place of the arguments.
    ResizeNearest, inputs: 1..=2, otherwise: |cx| scaled_by_input(cx, 1),
        gradient: calls([OutputGrad(0), Input(0), Input(1)], [0]);
    /// `x, scales? → y`: resizes NCHW images by interpolating, with the corner pixels aligned. The
    /// two factors may be an input, in place of the arguments.
    UpsampleBilinear, inputs: 1..=2, otherwise: |cx| scaled_by_input(cx, 1),
        gradient: calls([OutputGrad(0), Input(0), Input(1)], [0]);
    /// `dy, x, scales? → dx` of the operator that it is named after.
    ResizeNearestGradient | UpsampleBilinearGradient, inputs: 2..=3,
        otherwise: |cx| scaled_by_input(cx, 2);

    /// `x → y`: repeats each pixel of NCHW images, both across and down.
    UpsampleNearest = ResizeNearest, call: upsample, gradient: from_input,
        supplies: ["height_scale", "width_scale", "order"],
        args: [("scale", "The whole factor on the height and the width. Default: 2.")];
}

fn upsample(def: &OperatorDef) -> Result<Option<FunctionCall>> {
    let scale: i32 = def.get_arg("scale")?.unwrap_or(2);
    ensure!(scale > 0, "`scale` must be positive, found {scale}");
    let keys = FuncConfig::new().with("height_scale", scale)?.with("width_scale", scale)?;
    Ok(Some(("ResizeNearest", keys)))
}

fn scaled_by_input(cx: &OpContext, input: usize) -> Result<MovementOp> {
    Ok(MovementOp::configured(cx, cx.def().r#type(), input..input + 1, |def, scales| {
        let Ok(&[height, width]) = scales[0].to_device(Device::Cpu)?.data::<f32>() else {
            return Err(scales[0].mismatch("two float32 factors, for the height and the width"));
        };
        def.set_arg("height_scale", height);
        def.set_arg("width_scale", width);
        Ok(())
    }))
}
