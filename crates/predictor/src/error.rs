//! Telling a bad request from a fault.

use std::collections::TryReserveError;
use std::{fmt, io};

use anyhow::Error;
use doppio_net::__private::Panicked;
use doppio_net::Cancelled;
use doppio_tensor::OverMemoryLimit;

/// The cause of an error that is the request's fault, so that sending it again is no use.
///
/// An input is missing, unknown or not what the model declares. Or an operator refused what followed
/// from the inputs, such as an index past the end of a table, or shapes that do not agree.
#[derive(Debug)]
pub struct InvalidInput(Error);

impl InvalidInput {
    /// An error with this cause, which reads as `error` does.
    #[doc(hidden)]
    pub fn because(error: Error) -> Error {
        Self(error).into()
    }

    /// Blames the request for the failure of pure computation, unless that has another known cause.
    pub(crate) fn unless_fault(error: Error) -> Error {
        let has_other_cause = error.is::<Cancelled>()
            || error.is::<OverMemoryLimit>()
            || error.is::<Panicked>()
            || error.is::<TryReserveError>()
            || error.is::<io::Error>();
        if has_other_cause { error } else { Self::because(error) }
    }
}

impl fmt::Display for InvalidInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

impl std::error::Error for InvalidInput {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}
