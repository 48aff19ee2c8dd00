//! The gradient of Detectron's `UpsampleNearest`, which is itself a call of `ResizeNearest`.

use super::prelude::*;
use crate::keys::count;

register_signature! {
    /// `x, dy → dx` of `UpsampleNearest`.
    UpsampleNearestGradient = |keys| count(keys, "scale", 2).map(Blocks), inputs: 2,
        keys: [("scale", "The whole factor on the height and the width. Default: 2.")],
        keeps_shape: true;
}

register_function!(Blocks, Cpu, add_up);

declare_operator! {
    UpsampleNearestGradient;
}

/// Adds up square blocks of pixels with this side.
struct Blocks(usize);

impl Signature for Blocks {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs.iter().try_for_each(|input| input.expect_dtype(&[DType::F32]))?;
        let [images, channels, height, width] = inputs[0].dims()?;
        let [height, width] = [height, width].map(|len| len.saturating_mul(self.0));
        inputs[1].expect_shape(&[images, channels, height, width])?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }
}

fn add_up(&Blocks(side): &Blocks, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let width = inputs[0].shape()[3].max(1);
    let dx = outputs[0].data_mut::<f32>()?;
    dx.fill(0.0);
    for (row, dy) in inputs[1].data::<f32>()?.chunks_exact(width * side).enumerate() {
        for (dx, dy) in dx[row / side * width..].iter_mut().zip(dy.chunks_exact(side)) {
            *dx += dy.iter().sum::<f32>();
        }
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let inputs = [cases::uniform(&[2, 2, 2, 1]), cases::uniform(&[2, 2, 6, 3])];
    let sums = cases::case("UpsampleNearestGradient", &inputs, |inputs| {
        let mut dx = &inputs[0] * 0.0;
        inputs[1].indexed_iter().for_each(|(at, dy)| dx[[at[0], at[1], at[2] / 3, 0]] += dy);
        dx
    });
    vec![sums.key("scale", 3)]
});
