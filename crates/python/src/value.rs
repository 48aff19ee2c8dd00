//! What Python puts into a blob, and gets out of one.

use doppio::blob::Blob;
use doppio::ops::QuantizedTensor;
use doppio::tensor::{ByteString, Device, Tensor};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use crate::arrays::{ArraySource, as_byte_string, into_python};
use crate::error::Result;
use crate::feed_queue::FeedQueue;

/// A Python value that can be stored without the GIL.
pub(crate) enum Fed {
    Array(ArraySource),
    /// Anything but a tensor.
    Other(Blob),
}

impl Fed {
    pub(crate) fn new(value: &Bound<PyAny>) -> PyResult<Self> {
        Ok(if let Some(bytes) = as_byte_string(value)? {
            Self::Other(Blob::new(bytes))
        } else if let Ok(feed) = value.cast::<FeedQueue>() {
            Self::Other(Blob::new(feed.get().queue.reader()))
        } else {
            Self::Array(ArraySource::new(value)?)
        })
    }

    /// Puts it in `blob`. It is then spent, and is best dropped with the GIL held.
    pub(crate) fn store(&mut self, blob: &mut Blob, device: Device) -> anyhow::Result<()> {
        match self {
            Self::Array(source) => source.copy_into(blob.tensor_mut(), device)?,
            Self::Other(value) => *blob = std::mem::take(value),
        }
        Ok(())
    }
}

/// A copy of a blob's contents, made without the GIL.
pub(crate) enum Fetched {
    Tensor(Tensor),
    /// The integers, the scale and the zero point.
    Quantized(Tensor, f32, i32),
    Bytes(ByteString),
    /// The name of a type that Python has no form for.
    Opaque(String),
}

impl Fetched {
    pub(crate) fn new(blob: &Blob) -> anyhow::Result<Self> {
        Ok(if let Some(tensor) = blob.downcast_ref::<Tensor>() {
            Self::Tensor(tensor.to_device(Device::Cpu)?)
        } else if let Some(tensor) = blob.downcast_ref::<QuantizedTensor>() {
            Self::Quantized(
                tensor.data().to_device(Device::Cpu)?,
                tensor.scale(),
                tensor.zero_point(),
            )
        } else if let Some(bytes) = blob.downcast_ref::<ByteString>() {
            Self::Bytes(bytes.clone())
        } else {
            Self::Opaque(blob.to_string())
        })
    }

    /// Opaque values are described rather than refused, as scripts fetch every blob to print it.
    pub(crate) fn into_python(self, py: Python<'_>) -> Result<Bound<'_, PyAny>> {
        match self {
            Self::Tensor(tensor) => into_python(py, tensor),
            Self::Quantized(data, scale, zero_point) => {
                Ok((into_python(py, data)?, scale, zero_point).into_pyobject(py)?.into_any())
            }
            Self::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
            Self::Opaque(what) => Ok(PyString::new(py, &format!("<a blob of {what}>")).into_any()),
        }
    }
}
