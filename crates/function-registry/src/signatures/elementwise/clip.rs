//! Limiting elements to a range.

use anyhow::Result;
use doppio_tensor::DType;

use crate::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};

const KEYS: [(&str, &str); 2] =
    [("min", "The lower limit. Default: none."), ("max", "The upper limit. Default: none.")];

register_signature! {
    /// `x → y`: limits each element to `[min, max]`.
    Clip = Clip::new, inputs: 1, outputs: 1, keys: KEYS;
    /// `y, dy → dx`: passes the gradient where `y` is strictly between the limits.
    ClipGradient = |config| Clip::new(config).map(ClipGradient), inputs: 2, outputs: 1, keys: KEYS;
}

pub struct Clip {
    pub min: f32,
    pub max: f32,
}

pub struct ClipGradient(pub Clip);

impl Clip {
    fn new(config: &FuncConfig) -> Result<Self> {
        Ok(Self { min: config.get_or("min", f32::MIN)?, max: config.get_or("max", f32::MAX)? })
    }
}

impl Signature for Clip {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::F32])?;
        outputs.set_like(0, &inputs[0]);
        outputs.keep_sequences(0, 0);
        Ok(())
    }
}

impl Signature for ClipGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[1].expect_like(&inputs[0])?;
        self.0.infer(inputs, outputs)
    }
}
