//! Finding strings or numbers in a fixed list.

use std::collections::HashMap;

use super::numbers::{collect, floats, integers, is_integer};
use crate::prelude::*;

/// The position of each key in a list. Of equal keys, the last counts.
#[derive(Debug)]
pub(crate) enum Vocabulary {
    Strings(HashMap<ByteString, usize>),
    Integers(HashMap<i128, usize>),
    /// By [`float_key`].
    Floats(HashMap<u64, usize>),
}

impl Vocabulary {
    pub(crate) fn new(keys: &Tensor) -> Result<Self> {
        Ok(if keys.dtype() == DType::String {
            Self::Strings(keys.data::<ByteString>()?.iter().cloned().zip(0..).collect())
        } else if is_integer(keys.dtype()) {
            Self::Integers(integers(keys)?.into_iter().zip(0..).collect())
        } else {
            Self::Floats(floats(keys)?.into_iter().map(float_key).zip(0..).collect())
        })
    }

    /// The position of each element of `x`, if it is listed.
    pub(crate) fn find(&self, x: &Tensor) -> Result<Vec<Option<usize>>> {
        match self {
            Self::Strings(keys) => {
                collect(x.data::<ByteString>()?.iter().map(|key| keys.get(key).copied()))
            }
            Self::Integers(keys) => collect(integers(x)?.iter().map(|key| keys.get(key).copied())),
            Self::Floats(keys) => {
                collect(floats(x)?.into_iter().map(|key| keys.get(&float_key(key)).copied()))
            }
        }
    }
}

/// Bits that are the same for both zeros, and for every NaN.
fn float_key(value: f64) -> u64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits()
}

/// The list in the attribute `strings` or else in `integers`, as a vector.
pub(crate) fn strings_or_integers(node: &Node, strings: &str, integers: &str) -> Result<Tensor> {
    let texts: Vec<String> = node.attr_or(strings, Vec::new())?;
    let numbers: Vec<i64> = node.attr_or(integers, Vec::new())?;
    ensure!(
        texts.is_empty() != numbers.is_empty(),
        "expected one of the attributes `{strings}` and `{integers}`"
    );
    if texts.is_empty() { vector(&numbers) } else { string_vector(texts) }
}

pub(crate) fn vector<T: doppio_tensor::Element>(values: &[T]) -> Result<Tensor> {
    Tensor::from_slice(&[values.len()], values)
}

pub(crate) fn string_vector(texts: Vec<String>) -> Result<Tensor> {
    vector(&Vec::from_iter(texts.into_iter().map(String::into_bytes)))
}
