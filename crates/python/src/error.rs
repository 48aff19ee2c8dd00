//! Rust's error chains as Python's exceptions.

use pyo3::PyTypeInfo;
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Any error, on its way to Python.
///
/// It becomes a `RuntimeError` that shows the whole chain, with any Python exception in the chain
/// as its `__cause__`. A bare Python exception, or one such as `KeyboardInterrupt`, stays itself.
pub(crate) struct Error(pub(crate) anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

/// An exception from the user's own code, which reaches the caller as itself.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct Reraised(pub(crate) PyErr);

impl From<Error> for PyErr {
    fn from(Error(error): Error) -> Self {
        Python::attach(|py| {
            if let Some(Reraised(exception)) = error.downcast_ref() {
                return exception.clone_ref(py);
            }
            let found = error.chain().enumerate().find_map(|(depth, cause)| {
                Some((depth, cause.downcast_ref::<Self>()?.clone_ref(py)))
            });
            match found {
                Some((0, exception)) => exception,
                Some((_, exception)) if !exception.is_instance_of::<PyException>(py) => exception,
                _ => {
                    let wrapper = PyRuntimeError::new_err(format!("{error:#}"));
                    wrapper.set_cause(py, found.map(|(_, exception)| exception));
                    wrapper
                }
            }
        })
    }
}

/// An exception of type `E` that shows the whole chain.
pub(crate) fn raised<E: PyTypeInfo>(error: anyhow::Error) -> PyErr {
    PyErr::new::<E, _>(format!("{error:#}"))
}
