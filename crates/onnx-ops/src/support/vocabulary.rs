//! Finding strings or numbers in a fixed list.

use std::collections::HashMap;

use super::buffers::collect;
use super::numbers::{float_key, floats, integers, is_integer};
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
