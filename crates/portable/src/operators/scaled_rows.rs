//! Tables of bytes whose scales and offsets are a tensor of their own.

use super::prelude::*;

register_signature! {
    /// `x → codes, scales`: maps the range of each row onto the bytes 0 to 255. `scales` has a scale
    /// and an offset for each row.
    FloatToRowwiseQuantized8Bits = |_| Ok(Plain::new(infer_codes, quantize)), outputs: 2;
    /// `codes, scales → x`: the reverse of `FloatToRowwiseQuantized8Bits`.
    Rowwise8BitQuantizedToFloat = |_| Ok(Plain::new(infer_floats, dequantize)), inputs: 2;
}

declare_operator! {
    FloatToRowwiseQuantized8Bits, stops_gradient: true;
    Rowwise8BitQuantizedToFloat, stops_gradient: true;
}

/// A row with a narrower range counts as constant.
const MIN_RANGE: f32 = 1e-10;

fn infer_codes(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    outputs.set(1, DType::F32, &[rows_and_width(&inputs[0])?[0], 2]);
    each_float_to(DType::U8)(inputs, outputs)
}

fn quantize(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [x] = floats(inputs)?;
    let [_, width] = rows_and_width(&inputs[0])?;
    let [codes, scales] = outputs else { unreachable!() };
    let codes = codes.data_mut::<u8>()?;
    for (row, pair) in scales.data_mut::<f32>()?.as_chunks_mut().0.iter_mut().enumerate() {
        let x = &x[row * width..][..width];
        let [low, high] = [f32::min, f32::max].map(|pick| x.iter().copied().reduce(pick));
        let offset = low.unwrap_or(0.0);
        let range = high.unwrap_or(0.0) - offset;
        let scale = if range < MIN_RANGE { 1.0 } else { range / 255.0 };
        *pair = [scale, offset];
        for (code, x) in codes[row * width..].iter_mut().zip(x) {
            *code = ((x - offset) * scale.recip()).round() as u8;
        }
    }
    Ok(())
}

fn infer_floats(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    inputs[0].expect_dtype(&[DType::U8])?;
    expect_floats(&inputs[1..])?;
    inputs[1].expect_shape(&[rows_and_width(&inputs[0])?[0], 2])?;
    outputs.set(0, DType::F32, inputs[0].shape());
    Ok(())
}

fn dequantize(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let width = rows_and_width(&inputs[0])?[1].max(1);
    let rows = outputs[0].data_mut::<f32>()?.chunks_mut(width);
    let rows = rows.zip(inputs[0].data::<u8>()?.chunks(width));
    for ((x, codes), [scale, offset]) in rows.zip(inputs[1].data::<f32>()?.as_chunks().0) {
        x.iter_mut().zip(codes).for_each(|(x, &code)| *x = f32::from(code) * scale + offset);
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{known, matrix};
    let x = matrix([[1.0f32, 21.0, 511.0], [3.0, 3.0, 3.0]]);
    let codes = [0.0, 10.0, 255.0, 0.0, 0.0, 0.0];
    let coded = [matrix([[0u8, 10], [255, 0]]), matrix([[2.0f32, 1.0], [1.0, 3.0]])];
    vec![
        known("FloatToRowwiseQuantized8Bits", &[x], [&codes, &[2.0, 1.0, 1.0, 3.0]]),
        known("Rowwise8BitQuantizedToFloat", &coded, [&[1.0, 21.0, 258.0, 3.0]]),
    ]
});
