//! An operator's view of an input tensor.

use std::fmt;
use std::ops::Deref;

use anyhow::{Error, Result};
use doppio_tensor::__private::argument_checks;
use doppio_tensor::{DType, Element, Tensor};

/// An input tensor. It dereferences to a [`Tensor`], but its own methods give errors that name the
/// blob.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub(crate) name: &'a str,
    pub(crate) tensor: &'a Tensor,
}

impl<'a> Input<'a> {
    /// The blob's name.
    #[inline]
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The tensor, borrowed for the whole run.
    #[inline]
    pub fn tensor(&self) -> &'a Tensor {
        self.tensor
    }

    /// The dimensions, borrowed for the whole run.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.tensor.shape()
    }

    /// The elements, which must be of type `T` and on the host.
    #[inline]
    pub fn data<T: Element>(&self) -> Result<&'a [T]> {
        self.tensor.data().map_err(|error| self.error(error))
    }

    /// The only element, which must be of type `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.tensor.item().map_err(|error| self.error(error))
    }

    /// The elements, which must be `int32` or `int64`.
    pub fn indices(&self) -> Result<Indices<'a>> {
        self.expect_dtype(&[DType::I32, DType::I64])?;
        if self.dtype() == DType::I32 {
            self.data().map(Indices::I32)
        } else {
            self.data().map(Indices::I64)
        }
    }

    argument_checks!(pub);

    /// Puts the blob's name before `cause`.
    #[cold]
    pub fn error(&self, cause: impl Into<Error>) -> Error {
        cause.into().context(format!("`{}`", self.name))
    }
}

/// The tensor's type and shape.
impl fmt::Display for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tensor.fmt(f)
    }
}

impl Deref for Input<'_> {
    type Target = Tensor;

    #[inline]
    fn deref(&self) -> &Tensor {
        self.tensor
    }
}

/// Integers of either width that Caffe2 allows for indices, read as `i64`.
#[derive(Clone, Copy, Debug)]
pub enum Indices<'a> {
    /// `int32` elements.
    I32(&'a [i32]),
    /// `int64` elements.
    I64(&'a [i64]),
}

impl Indices<'_> {
    /// The value at a position.
    ///
    /// # Panics
    /// If the position is out of range.
    #[inline]
    pub fn at(self, position: usize) -> i64 {
        match self {
            Self::I32(values) => values[position].into(),
            Self::I64(values) => values[position],
        }
    }

    /// The values in order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = i64> + DoubleEndedIterator + Clone {
        let len = match self {
            Self::I32(values) => values.len(),
            Self::I64(values) => values.len(),
        };
        (0..len).map(move |position| self.at(position))
    }
}
