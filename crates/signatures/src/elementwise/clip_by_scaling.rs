//! Limiting the norm of a tensor.

use anyhow::{Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};

use super::{FLOAT, keys};

pub struct ClipTensorByScaling {
    pub threshold: f32,
}

register_signature! {
    /// `x, norm, [factor] → y`: scales `x` by `threshold factor / norm` if that is below 1.
    ClipTensorByScaling = ClipTensorByScaling::new, inputs: 2..=3, keys: keys::CLIP_BY_SCALING,
        in_place: [(0, 0)];
}

impl ClipTensorByScaling {
    fn new(keys: &FuncConfig) -> Result<Self> {
        let threshold = keys.get("threshold")?;
        ensure!(threshold > 0.0, "`threshold`: expected a positive number, found {threshold}");
        Ok(Self { threshold })
    }
}

impl Signature for ClipTensorByScaling {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs.iter().try_for_each(|input| input.expect_dtype(FLOAT))?;
        inputs[1..].iter().try_for_each(|input| input.expect_len(1))?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }
}
