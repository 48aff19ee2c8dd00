//! Converting tables to and from quantised rows.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::embedding::{self as kernel, Fit};
use doppio_kernels::with_scratch;
use doppio_signatures::embedding::{DequantizeRows, QuantizeRows, RowFormat};
use doppio_tensor::{DType, f16};

register_function!(QuantizeRows, Cpu, quantize);
register_function!(DequantizeRows, Cpu, dequantize);

/// A table of `float16` goes through `float32` so many rows at a time.
const STAGED_ROWS: usize = 1024;

fn layout(RowFormat { bits, half_scales }: RowFormat) -> kernel::RowFormat {
    kernel::RowFormat { bits, half_scales }
}

fn quantize(how: &QuantizeRows, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let x = &inputs[0];
    let width = QuantizeRows::width(x)?;
    let format = layout(how.format);
    let fit = match how.bits {
        8 => Fit::Bytes,
        bits => Fit::Coarse { bits, search: how.greedy },
    };
    let rows = outputs[0].data_mut::<u8>()?;
    if x.dtype() == DType::F32 {
        kernel::quantize_rows(x.data()?, width, format, fit, rows);
        return Ok(());
    }
    let mut halves = x.data::<f16>()?.iter();
    let row_len = format.row_len(width);
    for rows in rows.chunks_mut(row_len.saturating_mul(STAGED_ROWS)) {
        with_scratch(rows.len() / row_len * width, |values: &mut [f32]| {
            values.iter_mut().zip(&mut halves).for_each(|(value, half)| *value = half.to_f32());
            kernel::quantize_rows(values, width, format, fit, rows);
        });
    }
    Ok(())
}

fn dequantize(how: &DequantizeRows, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let width = how.format.width(&inputs[0])?;
    let format = layout(how.format);
    let rows = inputs[0].data::<u8>()?;
    if outputs[0].dtype() == DType::F32 {
        kernel::dequantize_rows(rows, width, format, outputs[0].data_mut()?);
        return Ok(());
    }
    let mut halves = outputs[0].data_mut::<f16>()?.iter_mut();
    let row_len = format.row_len(width);
    for rows in rows.chunks(row_len.saturating_mul(STAGED_ROWS)) {
        with_scratch(rows.len() / row_len * width, |values: &mut [f32]| {
            kernel::dequantize_rows(rows, width, format, values);
            values.iter().zip(&mut halves).for_each(|(&value, half)| *half = f16::from_f32(value));
        });
    }
    Ok(())
}
