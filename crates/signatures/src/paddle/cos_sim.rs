//! The scaled cosine of the angle between rows.

use anyhow::Result;
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use super::float_dims;

const KEYS: [(&str, &str); 1] = [("scale", "What the cosine is multiplied by.")];

register_signature! {
    /// `a, b → y`: `scale` times the cosine between each row of `a` `[n, d]` and the same or the only
    /// row of `b`, as `[n, 1]`. On the CPU a row of zeros is an error.
    CosSimForward = CosSim::new, inputs: 2, outputs: 1, keys: KEYS;
    /// `dy, y, a, b → da, db`.
    CosSimBackward = |config| CosSim::new(config).map(CosSimBackward), inputs: 4, outputs: 2,
        keys: KEYS;
}

pub struct CosSim {
    pub scale: f32,
}

pub struct CosSimBackward(pub CosSim);

impl CosSim {
    fn new(config: &FuncConfig) -> Result<Self> {
        Ok(Self { scale: config.get("scale")? })
    }
}

fn rows(a: &BufferArg, b: &BufferArg) -> Result<usize> {
    let [rows, width] = float_dims(a)?;
    let [b_rows, b_width] = float_dims(b)?;
    if b_width == width && (b_rows == rows || b_rows == 1) {
        return Ok(rows);
    }
    Err(b.mismatch(format_args!("shape [{rows}, {width}] or [1, {width}]")))
}

impl Signature for CosSim {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        outputs.set(0, DType::F32, &[rows(&inputs[0], &inputs[1])?, 1]);
        outputs.keep_sequences(0, 0);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        6 * inputs[0].len() as u64
    }
}

impl Signature for CosSimBackward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let rows = rows(&inputs[2], &inputs[3])?;
        for column in &inputs[..2] {
            column.expect_dtype(&[DType::F32])?;
            column.expect_shape(&[rows, 1])?;
        }
        outputs.set_like(0, &inputs[2]);
        outputs.set_like(1, &inputs[3]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        12 * inputs[2].len() as u64
    }
}
