//! Errors as the exceptions that ONNX Runtime's callers catch.

use doppio::onnx::InvalidInput;
use pyo3::prelude::*;

use crate::error::{Error, raised};
use crate::serving::typed;

pyo3::import_exception!(doppio.onnx._errors, Fail);
pyo3::import_exception!(doppio.onnx._errors, InvalidArgument);
pyo3::import_exception!(doppio.onnx._errors, InvalidGraph);
pyo3::import_exception!(doppio.onnx._errors, InvalidProtobuf);
pyo3::import_exception!(doppio.onnx._errors, NoSuchFile);
pyo3::import_exception!(doppio.onnx._errors, Refused);

/// The exception for a model that could not be read.
pub(super) fn unreadable(error: anyhow::Error) -> PyErr {
    match error.downcast_ref().map(std::io::Error::kind) {
        Some(std::io::ErrorKind::NotFound) => raised::<NoSuchFile>(error),
        _ => raised::<InvalidProtobuf>(error),
    }
}

/// The exception for a run that failed. One from a signal handler stays itself.
pub(super) fn failed(error: Error) -> PyErr {
    if error.0.is::<InvalidInput>() {
        return raised::<Refused>(error.0);
    }
    typed(error).0.downcast().unwrap_or_else(raised::<Fail>)
}
