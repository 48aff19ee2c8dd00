//! Scaling one box of each image.

use anyhow::Result;
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use super::float_dims;

const KEYS: [(&str, &str); 1] = [("value", "What the box is multiplied by.")];

register_signature! {
    /// `x, indices → y`: multiplies one box of each NCHW image by `value`. The floats `indices`
    /// `[n, 6]` give its first and last channel, row and column, counted from 1.
    ScaleSubRegion = ScaleSubRegion::new, inputs: 2, outputs: 1, keys: KEYS;
    /// `dy, indices → dx`: the same, as the function is linear.
    ScaleSubRegionGrad = ScaleSubRegion::new, inputs: 2, outputs: 1, keys: KEYS;
}

pub struct ScaleSubRegion {
    pub value: f32,
}

impl ScaleSubRegion {
    fn new(config: &FuncConfig) -> Result<Self> {
        Ok(Self { value: config.get("value")? })
    }
}

impl Signature for ScaleSubRegion {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let [batch, ..] = float_dims::<4>(&inputs[0])?;
        inputs[1].expect_dtype(&[DType::F32])?;
        inputs[1].expect_shape(&[batch, 6])?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }
}
