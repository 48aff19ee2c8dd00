//! The shapes and types of the blobs that nets make.

use std::collections::BTreeMap;

use anyhow::Context;
use doppio::predictor::__private::symbolic::Fact;
use doppio::predictor::__private::{BlobFact, Effort, Shapes};
use doppio::prelude::*;
use doppio::proto::tensor_proto::DataType;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::error::Result;
use crate::workspace::PyWorkspace;

/// The dimensions and the number of the `core.DataType` of each blob.
type Known = BTreeMap<String, (Vec<usize>, i32)>;

/// What the nets start from.
#[derive(FromPyObject)]
pub(crate) enum Start<'py> {
    Workspace(PyRef<'py, PyWorkspace>),
    /// With whether the caller gave the types.
    Declared(Known, bool),
}

/// The blobs after `nets` whose shapes and types can be told.
#[pyfunction]
pub(crate) fn infer_shapes(py: Python, nets: Vec<PyBackedBytes>, start: Start) -> Result<Known> {
    let (workspace, declared, effort) = match start {
        Start::Workspace(workspace) => (workspace.0.clone(), Known::new(), Effort::Everything),
        Start::Declared(known, true) => (Workspace::new(), known, Effort::Trials),
        Start::Declared(known, false) => (Workspace::new(), known, Effort::TrialsWithGuessedTypes),
    };
    py.detach(|| {
        let mut shapes = Shapes::default();
        for name in workspace.blob_names() {
            if let Ok(tensor) = workspace.fetch(&name) {
                shapes.feed(&name, tensor);
            }
        }
        for (name, (dims, number)) in declared {
            let dtype = DataType::try_from(number).ok().and_then(DataType::dtype);
            let dtype =
                dtype.with_context(|| format!("blob `{name}`: {number} is no tensor's type"))?;
            shapes.declare(&name, Fact::new(dtype, dims));
        }
        for net in &nets {
            shapes.append(NetDef::from_bytes(net)?);
        }
        let describe = |(name, BlobFact { fact, .. })| {
            Some((name, (fact.shape()?.to_vec(), DataType::from_dtype(fact.dtype?)?.into())))
        };
        Ok(shapes.infer(effort).into_iter().filter_map(describe).collect())
    })
}
