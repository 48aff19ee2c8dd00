//! Rows of small integer codes, each followed by its scale and offset.

use DType::{F16, F32};
use anyhow::Result;
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_tensor::{DType, Shape};

const BYTES: RowFormat = RowFormat { bits: 8, half_scales: false };
const GREEDY: [(&str, &str); 1] =
    [("greedy", "Whether to clip outliers where that lowers the error. Default: no.")];

register_signature! {
    /// `x → rows`: maps the range of each vector along the last axis onto the bytes 0 to 255, and
    /// appends its `float32` scale and offset.
    FloatToFused8BitRowwiseQuantized = |_| Ok(QuantizeRows::bytes(F32, BYTES));
    /// `FloatToFused8BitRowwiseQuantized` of `float16`.
    HalfFloatToFused8BitRowwiseQuantized = |_| Ok(QuantizeRows::bytes(F16, BYTES));
    /// `FloatToFused8BitRowwiseQuantized`, with a `float16` scale and offset.
    FloatToFused8BitRowwiseQuantizedHalfScaleBias = |_| Ok(QuantizeRows::bytes(F32, compact(8)));
    /// `FloatToFused8BitRowwiseQuantizedHalfScaleBias` of `float16`.
    HalfFloatToFused8BitRowwiseQuantizedHalfScaleBias = |_| Ok(QuantizeRows::bytes(F16, compact(8)));
    /// `rows → x`: the reverse of `FloatToFused8BitRowwiseQuantized`.
    Fused8BitRowwiseQuantizedToFloat = |_| Ok(DequantizeRows { to: F32, format: BYTES });
    /// `rows → x`: the reverse of `HalfFloatToFused8BitRowwiseQuantized`.
    Fused8BitRowwiseQuantizedToHalfFloat = |_| Ok(DequantizeRows { to: F16, format: BYTES });
    /// `rows → x`: the reverse of `FloatToFused8BitRowwiseQuantizedHalfScaleBias`.
    Fused8BitRowwiseQuantizedHalfScaleBiasToFloat =
        |_| Ok(DequantizeRows { to: F32, format: compact(8) });
    /// `rows → x`: the reverse of `HalfFloatToFused8BitRowwiseQuantizedHalfScaleBias`.
    Fused8BitRowwiseQuantizedHalfScaleBiasToHalfFloat =
        |_| Ok(DequantizeRows { to: F16, format: compact(8) });
}

macro_rules! coarse_conversions {
    ($($bits:literal, $dtype:ident: $packed:ident, $fake:ident, $reverse:ident;)+) => {
        register_signature! {$(
            #[doc = concat!(" `x → rows`: maps each vector along the last axis onto codes of ", $bits, " bits,")]
            /// which must fill whole bytes, and appends its `float16` scale and offset.
            $packed = |keys| QuantizeRows::coarse(keys, $dtype, $bits, compact($bits)), keys: GREEDY;
            #[doc = concat!(" The codes of `", stringify!($packed), "`, in the format of")]
            /// `FloatToFused8BitRowwiseQuantized`.
            $fake = |keys| QuantizeRows::coarse(keys, $dtype, $bits, BYTES), keys: GREEDY;
            #[doc = concat!(" `rows → x`: the reverse of `", stringify!($packed), "`.")]
            $reverse = |_| Ok(DequantizeRows { to: $dtype, format: compact($bits) });
        )+}
    };
}

coarse_conversions! {
    4, F32: FloatToFused4BitRowwiseQuantized, FloatToFused4BitFakeRowwiseQuantized,
        Fused4BitRowwiseQuantizedToFloat;
    4, F16: HalfToFused4BitRowwiseQuantized, HalfToFused4BitFakeRowwiseQuantized,
        Fused4BitRowwiseQuantizedToHalf;
    2, F32: FloatToFused2BitRowwiseQuantized, FloatToFused2BitFakeRowwiseQuantized,
        Fused2BitRowwiseQuantizedToFloat;
    2, F16: HalfToFused2BitRowwiseQuantized, HalfToFused2BitFakeRowwiseQuantized,
        Fused2BitRowwiseQuantizedToHalf;
}

/// The layout of a quantised row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowFormat {
    /// The bits that a code is stored in.
    pub bits: usize,
    /// Whether the scale and offset are `float16`, not `float32`.
    pub half_scales: bool,
}

const fn compact(bits: usize) -> RowFormat {
    RowFormat { bits, half_scales: true }
}

impl RowFormat {
    fn codes_per_byte(self) -> usize {
        8 / self.bits
    }

    /// The bytes of the scale and offset.
    fn trailer(self) -> usize {
        2 * if self.half_scales { F16 } else { F32 }.size()
    }

    /// The values in each of these rows.
    pub fn width(self, rows: &ArgSpec) -> Result<usize> {
        rows.expect_dtype(&[DType::U8])?;
        let trailer = self.trailer();
        let bytes = QuantizeRows::width(rows)?.checked_sub(trailer).ok_or_else(|| {
            rows.mismatch(format_args!("rows that end with {trailer} bytes of scale and offset"))
        })?;
        Ok(bytes.saturating_mul(self.codes_per_byte()))
    }
}

pub struct QuantizeRows {
    from: DType,
    pub format: RowFormat,
    /// The bits that a code uses.
    pub bits: usize,
    pub greedy: bool,
}

pub struct DequantizeRows {
    to: DType,
    pub format: RowFormat,
}

impl QuantizeRows {
    fn bytes(from: DType, format: RowFormat) -> Self {
        Self { from, format, bits: 8, greedy: false }
    }

    fn coarse(keys: &FuncConfig, from: DType, bits: usize, format: RowFormat) -> Result<Self> {
        Ok(Self { from, format, bits, greedy: keys.get_or("greedy", false)? })
    }

    /// The values in a row.
    pub fn width(x: &ArgSpec) -> Result<usize> {
        Ok(x.shape()[x.axis(-1)?])
    }
}

fn set_rows(outputs: &mut OutputSpecs, dtype: DType, like: &ArgSpec, row_len: usize) {
    let mut shape = Shape::from_slice(like.shape());
    shape[like.rank() - 1] = row_len;
    outputs.set(0, dtype, &shape);
}

impl Signature for QuantizeRows {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let x = &inputs[0];
        x.expect_dtype(&[self.from])?;
        let width = Self::width(x)?;
        let per_byte = self.format.codes_per_byte();
        if !width.is_multiple_of(per_byte) {
            return Err(x.mismatch(format_args!("a last dimension that {per_byte} divides")));
        }
        set_rows(outputs, DType::U8, x, width / per_byte + self.format.trailer());
        Ok(())
    }
}

impl Signature for DequantizeRows {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        set_rows(outputs, self.to, &inputs[0], self.format.width(&inputs[0])?);
        Ok(())
    }
}
