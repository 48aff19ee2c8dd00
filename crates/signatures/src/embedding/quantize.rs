//! Rows of one byte a value, followed by a `float32` scale and offset.

use anyhow::Result;
use doppio_function_registry::{ArgSpec, BufferArg, OutputSpecs, Signature, register_signature};
use doppio_tensor::{DType, Shape};

use crate::floats::expect_floats;

const TRAILER: usize = 2 * size_of::<f32>();

register_signature! {
    /// `x → rows`: maps the range of each vector along the last axis onto the bytes 0 to 255, and
    /// appends its `float32` scale and offset.
    FloatToFused8BitRowwiseQuantized = |_| Ok(QuantizeRows);
    /// `rows → x`: the reverse of `FloatToFused8BitRowwiseQuantized`.
    Fused8BitRowwiseQuantizedToFloat = |_| Ok(DequantizeRows);
}

pub struct QuantizeRows;

pub struct DequantizeRows;

impl QuantizeRows {
    /// The values in a row.
    pub fn width(x: &ArgSpec) -> Result<usize> {
        Ok(x.shape()[x.axis(-1)?])
    }
}

impl DequantizeRows {
    /// The values in a row.
    pub fn width(rows: &ArgSpec) -> Result<usize> {
        rows.expect_dtype(&[DType::U8])?;
        let width = QuantizeRows::width(rows)?.checked_sub(TRAILER);
        width.ok_or_else(|| rows.mismatch("rows that end with 8 bytes of scale and offset"))
    }
}

fn set_rows(outputs: &mut OutputSpecs, dtype: DType, like: &ArgSpec, row_len: usize) {
    let mut shape = Shape::from_slice(like.shape());
    shape[like.rank() - 1] = row_len;
    outputs.set(0, dtype, &shape);
}

impl Signature for QuantizeRows {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        set_rows(outputs, DType::U8, &inputs[0], Self::width(&inputs[0])? + TRAILER);
        Ok(())
    }
}

impl Signature for DequantizeRows {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        set_rows(outputs, DType::F32, &inputs[0], Self::width(&inputs[0])?);
        Ok(())
    }
}
