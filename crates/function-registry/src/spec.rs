//! What is known about an argument without reading its elements.

use std::fmt;

use anyhow::{Error, Result};
use doppio_tensor::__private::argument_checks;
use doppio_tensor::{DType, Device, element_count};

use crate::SparsePattern;

/// An argument's type, shape, device and structure. Its checks give errors that name it.
#[derive(Clone, Copy, Debug)]
pub struct ArgSpec<'a> {
    pub(crate) name: &'a str,
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    pub(crate) shape: &'a [usize],
    pub(crate) structure: Structure<'a>,
}

/// How an argument's elements are organised.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Structure<'a> {
    /// Row-major.
    Dense,
    /// Row-major, with rows grouped into sequences: where each starts, then the number of rows.
    Sequence(&'a [usize]),
    /// Only such sequence starts, with no elements.
    SequenceStarts(&'a [usize]),
    /// A matrix that stores the elements in this pattern, or none if they are all 1.
    Sparse(&'a SparsePattern<'a>),
}

impl<'a> ArgSpec<'a> {
    pub(crate) fn new(dtype: DType, shape: &'a [usize]) -> Result<Self> {
        element_count(shape)?;
        Ok(Self { name: "", dtype, device: Device::Cpu, shape, structure: Structure::Dense })
    }

    /// What errors call the argument, or nothing.
    #[doc(hidden)]
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the elements are.
    #[inline]
    pub fn device(&self) -> Device {
        self.device
    }

    /// The dimensions, outermost first. No product of them overflows.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The product of the dimensions.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some dimension is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How the elements are organised.
    #[inline]
    pub fn structure(&self) -> Structure<'a> {
        self.structure
    }

    /// The sequence starts, which the argument must have.
    pub fn starts(&self) -> Result<&'a [usize]> {
        match self.structure {
            Structure::Sequence(starts) | Structure::SequenceStarts(starts) => Ok(starts),
            _ => Err(self.mismatch("a sequence, with offsets")),
        }
    }

    /// The shape, which must describe the stored elements.
    #[inline]
    pub(crate) fn dense_shape(&self) -> Result<&'a [usize]> {
        match self.structure {
            Structure::Dense | Structure::Sequence(_) => Ok(self.shape),
            _ => Err(self.mismatch("a dense array")),
        }
    }

    argument_checks!(pub);

    /// Fails unless it has the type and shape of `other`.
    #[inline]
    pub fn expect_like(&self, other: &ArgSpec) -> Result<()> {
        self.expect_dtype(&[other.dtype])?;
        self.expect_shape(other.shape)
    }

    /// Puts the argument's name, if it has one, before `cause`.
    #[cold]
    pub fn error(&self, cause: impl Into<Error>) -> Error {
        match self.name {
            "" => cause.into(),
            name => cause.into().context(format!("`{name}`")),
        }
    }
}

impl fmt::Display for ArgSpec<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.structure {
            Structure::SequenceStarts(_) => return f.write_str("sequence starts"),
            Structure::Sparse(_) => f.write_str("sparse ")?,
            Structure::Dense | Structure::Sequence(_) => {}
        }
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        if self.device != Device::Cpu {
            write!(f, " on {}", self.device)?;
        }
        Ok(())
    }
}
