//! The checks that the inputs of operators, functions and ONNX routines share.

/// Writes the checks as methods of a type that has `dtype`, `shape`, `rank`, `len`, `error` and
/// `Display`. With `pub` they are its own methods, which need no import.
#[doc(hidden)]
#[macro_export]
macro_rules! __argument_checks {
    ($($visibility:tt)?) => {
        /// The dimensions, which must number `N`.
        #[inline]
        $($visibility)? fn dims<const N: usize>(&self) -> anyhow::Result<[usize; N]> {
            self.shape().try_into().map_err(|_| self.mismatch(format_args!("{N} dimensions")))
        }

        /// The index of an axis that may count from the end.
        #[inline]
        $($visibility)? fn axis(&self, axis: i64) -> anyhow::Result<usize> {
            $crate::resolve_axis(axis, self.rank()).map_err(|error| self.error(error))
        }

        /// Fails unless the elements have one of these types.
        #[inline]
        $($visibility)? fn expect_dtype(&self, expected: &[$crate::DType]) -> anyhow::Result<()> {
            self.dtype().check_one_of(expected).map_err(|error| self.error(error))
        }

        /// Fails unless it has this shape.
        #[inline]
        $($visibility)? fn expect_shape(&self, expected: &[usize]) -> anyhow::Result<()> {
            if self.shape().iter().eq(expected) {
                Ok(())
            } else {
                Err(self.mismatch(format_args!("shape {expected:?}")))
            }
        }

        /// Fails unless it has this many elements, in any shape.
        #[inline]
        $($visibility)? fn expect_len(&self, expected: usize) -> anyhow::Result<()> {
            if self.len() == expected {
                Ok(())
            } else {
                Err(self.mismatch(format_args!("{expected} elements")))
            }
        }

        /// An error that names it and says what was expected and found.
        #[cold]
        $($visibility)? fn mismatch(&self, expected: impl std::fmt::Display) -> anyhow::Error {
            self.error(anyhow::anyhow!("expected {expected}, found {self}"))
        }
    };
}
