//! One blob of a workspace.

use doppio::blob::BlobHandle;
use doppio::net::__private::device_of;
use doppio::ops::storage::{deserialize_blob, serialize_blob};
use doppio::prelude::*;
use doppio::proto::{BlobProto, DeviceOption};
use doppio::tensor::ByteString;
use pyo3::prelude::*;

use crate::error::Result;
use crate::value::{Fed, Fetched};

/// A blob, which stays valid when its workspace is gone.
#[pyclass(name = "Blob", module = "doppio._doppio", frozen)]
pub(crate) struct PyBlob(pub(crate) BlobHandle);

/// The device that a serialized `DeviceOption` names, or the CPU.
pub(crate) fn parse_device(option: Option<&[u8]>) -> anyhow::Result<Device> {
    device_of(option.map(DeviceOption::from_binary).transpose()?.as_ref())
}

#[pymethods]
impl PyBlob {
    fn feed(&self, value: &Bound<PyAny>, device_option: Option<&[u8]>) -> Result<()> {
        let mut fed = Fed::new(value)?;
        let device = parse_device(device_option)?;
        Ok(value.py().detach(|| fed.store(&mut self.0.write(), device))?)
    }

    fn fetch<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        py.detach(|| Fetched::new(&self.0.read()))?.into_python(py)
    }

    fn clear(&self, py: Python) {
        py.detach(|| self.0.write().clear());
    }

    /// The size of a tensor's elements, with the contents of strings; `None` for other values.
    fn size_bytes(&self, py: Python) -> Option<usize> {
        py.detach(|| {
            let blob = self.0.read();
            let tensor = blob.downcast_ref::<Tensor>()?;
            let strings = tensor.data::<ByteString>().unwrap_or_default();
            Some(tensor.size_bytes() + strings.iter().map(Vec::len).sum::<usize>())
        })
    }

    fn serialize(&self, py: Python, name: &str) -> Result<Vec<u8>> {
        py.detach(|| Ok(serialize_blob(name, &self.0.read())?.to_binary()))
    }

    fn deserialize(&self, py: Python, content: &[u8]) -> Result<()> {
        py.detach(|| {
            let value = deserialize_blob(&BlobProto::from_binary(content)?, &Workspace::new())?;
            *self.0.write() = value;
            Ok(())
        })
    }
}
