//! Tensors and records in files and messages.

use std::path::PathBuf;

use anyhow::Context;
use doppio::ops::storage;
use doppio::prelude::*;
use doppio::proto::TensorProto;
use doppio_process::sync::Mutex;
use pyo3::prelude::*;

use crate::arrays::{ArraySource, into_python};
use crate::error::Result;

/// An array as a serialized `TensorProto`.
#[pyfunction]
pub(crate) fn encode_tensor(array: &Bound<PyAny>) -> Result<Vec<u8>> {
    Ok(TensorProto::from_tensor(&ArraySource::new(array)?.to_tensor()?)?.to_binary())
}

/// The array in a serialized `TensorProto`.
#[pyfunction]
pub(crate) fn decode_tensor<'py>(py: Python<'py>, proto: &[u8]) -> Result<Bound<'py, PyAny>> {
    into_python(py, TensorProto::from_binary(proto)?.to_tensor()?)
}

/// Writes named arrays as a safetensors file.
#[pyfunction]
pub(crate) fn write_safetensors(
    py: Python,
    path: PathBuf,
    arrays: Vec<(String, Bound<PyAny>)>,
) -> Result<()> {
    let tensors =
        arrays.into_iter().map(|(name, array)| Ok((name, ArraySource::new(&array)?.to_tensor()?)));
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    Ok(py.detach(|| {
        doppio::safetensors::write(path, tensors.iter().map(|(name, tensor)| (&**name, tensor)))
    })?)
}

/// The named arrays of a safetensors file.
#[pyfunction]
pub(crate) fn read_safetensors(
    py: Python<'_>,
    path: PathBuf,
) -> Result<Vec<(String, Bound<'_, PyAny>)>> {
    let tensors = py.detach(|| doppio::safetensors::read(path))?;
    tensors.into_iter().map(|(name, tensor)| Ok((name, into_python(py, tensor)?))).collect()
}

/// The serialized init and predict nets of a model that `predictor_exporter` saved.
#[pyfunction]
pub(crate) fn read_stored_model(py: Python, path: PathBuf) -> Result<(Vec<u8>, Vec<u8>)> {
    py.detach(|| {
        let model = storage::StoredModel::open(path)?;
        Ok((model.init_net()?.to_binary(), model.predict_net().to_binary()))
    })
}

/// An iterator over the keys and values of a database.
#[pyclass(module = "doppio._doppio", frozen)]
pub(crate) struct DbCursor(Mutex<storage::DbCursor>);

#[pymethods]
impl DbCursor {
    #[new]
    fn new(py: Python, db_type: &str, path: PathBuf) -> Result<Self> {
        let db_type = db_type.parse()?;
        Ok(Self(py.detach(|| storage::DbCursor::open(path, db_type))?.into()))
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        Ok(self.0.lock().next().transpose()?.map(|record| (record.key, record.value)))
    }
}

/// Writes records, which appear all at once when they are committed.
#[pyclass(module = "doppio._doppio", frozen)]
pub(crate) struct DbWriter(Mutex<Option<storage::DbWriter>>);

const COMMITTED: &str = "the database is already committed";

#[pymethods]
impl DbWriter {
    #[new]
    fn new(db_type: &str, path: PathBuf, append: bool) -> Result<Self> {
        let open = if append { storage::DbWriter::append } else { storage::DbWriter::create };
        Ok(Self(Some(open(path, db_type.parse()?)?).into()))
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.0.lock().as_mut().context(COMMITTED)?.put(key, value)?)
    }

    fn commit(&self, py: Python) -> Result<()> {
        let writer = self.0.lock().take().context(COMMITTED)?;
        Ok(py.detach(|| writer.commit())?)
    }
}
