//! Tensors of any element type as one of two wide types, and back.
//!
//! An operator that need not be fast computes on `f64` or `i128`, which hold every float and every
//! integer exactly. Its loop is then compiled once, instead of once for each type.

use doppio_onnx_import::bit_width;
use doppio_tensor::{bf16, f16, with_dtype};

use super::buffers::{bytes, bytes_mut, collect, fill};
use super::minifloat::{Minifloat, PowerRounding, decode_power, encode_power};
use crate::prelude::*;

/// A float attribute, as the wide type.
pub(crate) fn float_attr(node: &Node, name: &str, default: f32) -> Result<f64> {
    node.attr_or(name, default).map(f64::from)
}

/// How a number that a float of eight bits or fewer lacks becomes one that it has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Narrowing {
    pub(crate) saturate: bool,
    pub(crate) powers: PowerRounding,
}

impl Default for Narrowing {
    fn default() -> Self {
        Self { saturate: true, powers: PowerRounding::Up }
    }
}

/// Whether the elements are integers or flags.
pub(crate) fn is_integer(dtype: DType) -> bool {
    use DType::*;
    matches!(dtype, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 | Bool)
        || packed_bits(dtype).is_some()
}

/// The width of an integer type of fewer than eight bits.
fn packed_bits(dtype: DType) -> Option<u32> {
    match dtype {
        DType::I4 | DType::U4 => Some(4),
        DType::I2 | DType::U2 => Some(2),
        _ => None,
    }
}

/// The least and the greatest value of a type of integers or flags.
pub(crate) fn exact_limits(dtype: DType) -> [i128; 2] {
    use DType::{Bool, I2, I4, I8, I16, I32, I64};
    let count = 1 << bit_width(dtype);
    match dtype {
        Bool => [0, 1],
        I2 | I4 | I8 | I16 | I32 | I64 => [-count / 2, count / 2 - 1],
        _ => [0, count - 1],
    }
}

/// The floats that are nearest to [`exact_limits`].
pub(crate) fn integer_limits(dtype: DType) -> [f64; 2] {
    exact_limits(dtype).map(|limit| limit as f64)
}

/// The elements of a tensor of integers or flags.
pub(crate) fn integers(x: &Tensor) -> Result<Vec<i128>> {
    if let Some(bits) = packed_bits(x.dtype()) {
        let unused = u8::BITS - bits;
        let widen = |&code: &u8| match x.dtype() {
            DType::I4 | DType::I2 => i128::from((code << unused) as i8 >> unused),
            _ => i128::from(code << unused >> unused),
        };
        return collect(bytes(x)?.iter().map(widen));
    }
    with_dtype!(x.dtype(), T in [i64, i32, i16, i8, u64, u32, u16, u8, bool] => {
        collect(x.data::<T>()?.iter().map(|&value| i128::from(value)))
    })
}

/// The elements of a tensor of real numbers or flags.
pub(crate) fn floats(x: &Tensor) -> Result<Vec<f64>> {
    if is_integer(x.dtype()) {
        collect(integers(x)?.into_iter().map(|value| value as f64))
    } else if let Some(format) = Minifloat::of(x.dtype()) {
        collect(bytes(x)?.iter().map(|&code| format.decode(code)))
    } else if x.dtype() == DType::F8E8M0 {
        collect(bytes(x)?.iter().map(|&code| decode_power(code)))
    } else if x.dtype() == DType::F64 {
        collect(x.data()?.iter().copied())
    } else {
        with_dtype!(x.dtype(), T in [f32, f16, bf16] => {
            collect(x.data::<T>()?.iter().map(|&value| f64::from(value)))
        })
    }
}

/// The sign bit of a number of 64 bits.
pub(crate) const SIGN: u64 = 1 << 63;

/// An integer in the order of the floats. Both zeros are equal, and every NaN is above all numbers.
#[inline]
pub(crate) fn float_key(value: f64) -> u64 {
    match (value + 0.0).to_bits() {
        _ if value.is_nan() => u64::MAX,
        bits @ SIGN.. => !bits,
        bits => bits | SIGN,
    }
}

/// Sets the elements of `y`, which has its type and shape. Integers that do not fit wrap.
pub(crate) fn store_integers(values: &[i128], y: &mut Tensor) -> Result<()> {
    let dtype = y.dtype();
    if let Some(bits) = packed_bits(dtype) {
        fill(bytes_mut(y)?, values, |value| value as u8 & ((1 << bits) - 1))
    } else if dtype == DType::Bool {
        fill(y.data_mut()?, values, |value| value != 0)
    } else if is_integer(dtype) {
        with_dtype!(dtype, T in [i64, i32, i16, i8, u64, u32, u16, u8] => {
            fill(y.data_mut()?, values, |value| value as T)
        })
    } else {
        store_floats(&collect(values.iter().map(|&value| value as f64))?, y)
    }
}

/// Sets the elements of `y`, which has its type and shape. For integers, it rounds towards 0.
pub(crate) fn store_floats(values: &[f64], y: &mut Tensor) -> Result<()> {
    store_narrowed(values, Narrowing::default(), y)
}

/// Like [`store_floats`], with a choice of rules for the smallest floats.
pub(crate) fn store_narrowed(values: &[f64], rules: Narrowing, y: &mut Tensor) -> Result<()> {
    let Narrowing { saturate, powers } = rules;
    match y.dtype() {
        DType::F64 => fill(y.data_mut()?, values, |value| value),
        DType::F32 => fill(y.data_mut()?, values, |value| value as f32),
        DType::F16 => fill(y.data_mut()?, values, f16::from_f64),
        DType::BF16 => fill(y.data_mut()?, values, bf16::from_f64),
        DType::Bool => fill(y.data_mut()?, values, |value| value != 0.0),
        DType::F8E8M0 => fill(bytes_mut(y)?, values, |value| encode_power(value, powers, saturate)),
        dtype if is_integer(dtype) => {
            store_integers(&collect(values.iter().map(|&value| truncate(value, dtype)))?, y)
        }
        dtype => {
            let format =
                Minifloat::of(dtype).with_context(|| format!("{dtype} is no real number"))?;
            fill(bytes_mut(y)?, values, |value| format.encode(value, saturate))
        }
    }
}

/// The standard leaves open what a float becomes that an integer type cannot hold. For those of fewer
/// than eight bits that is 0, as in `ml_dtypes`. The others wrap.
fn truncate(value: f64, dtype: DType) -> i128 {
    let whole = value as i128;
    let Some(bits) = packed_bits(dtype) else { return whole };
    let least = if matches!(dtype, DType::I4 | DType::I2) { -1 << (bits - 1) } else { 0 };
    if (least..least + (1 << bits)).contains(&whole) { whole } else { 0 }
}
