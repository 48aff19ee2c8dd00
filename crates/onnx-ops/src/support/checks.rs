//! Checks on the tensors that a routine gets.

use std::fmt::Display;

use crate::prelude::*;

pub(crate) trait Checks {
    /// The dimensions, which must number `N`.
    fn dims<const N: usize>(&self) -> Result<[usize; N]>;

    /// Resolves an axis that may count from the end.
    fn axis(&self, axis: i64) -> Result<usize>;

    fn expect_dtype(&self, expected: &[DType]) -> Result<()>;

    fn expect_shape(&self, expected: &[usize]) -> Result<()>;

    fn expect_len(&self, expected: usize) -> Result<()>;

    fn mismatch(&self, expected: impl Display) -> anyhow::Error;

    /// A bare tensor has no name to put before an error.
    fn error(&self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        error.into()
    }
}

impl Checks for Tensor {
    doppio_tensor::__private::argument_checks!();
}
