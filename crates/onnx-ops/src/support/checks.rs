//! Checks on the tensors that a routine gets.

use crate::prelude::*;

pub(crate) trait Checks {
    /// The dimensions, which must number `N`.
    fn dims<const N: usize>(&self) -> Result<[usize; N]>;

    /// Resolves an axis that may count from the end.
    fn axis(&self, axis: i64) -> Result<usize>;

    fn expect_dtype(&self, expected: &[DType]) -> Result<()>;

    fn expect_shape(&self, expected: &[usize]) -> Result<()>;

    fn expect_len(&self, expected: usize) -> Result<()>;
}

impl Checks for Tensor {
    fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        self.shape()
            .try_into()
            .ok()
            .with_context(|| format!("expected {N} dimensions, found {self}"))
    }

    fn axis(&self, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank())
    }

    fn expect_dtype(&self, expected: &[DType]) -> Result<()> {
        Ok(self.dtype().check_one_of(expected)?)
    }

    fn expect_shape(&self, expected: &[usize]) -> Result<()> {
        ensure!(self.shape() == expected, "expected the shape {expected:?}, found {self}");
        Ok(())
    }

    fn expect_len(&self, expected: usize) -> Result<()> {
        ensure!(self.len() == expected, "expected {expected} elements, found {self}");
        Ok(())
    }
}
