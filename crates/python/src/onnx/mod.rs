//! The native half of `doppio.onnx`.

mod values;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use doppio::blob::Blob;
use doppio::net::CancelToken;
use doppio::onnx::{Metadata, Model, Port, Predictor, PredictorOptions, Size, ValueType};
use doppio::tensor::DType;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::arrays::Recycler;
use crate::error::Result;
use crate::interrupt::run_interruptibly;

/// A caller usually still holds one run's output while it makes the next.
const SPARES_PER_OUTPUT: usize = 2;

/// A name, a type as ONNX spells it, and the dimensions.
type PyPort = (String, String, Vec<Py<PyAny>>);

/// An ONNX model, which any number of threads may run at once.
#[pyclass(module = "doppio._doppio", frozen)]
pub(crate) struct OnnxSession {
    predictor: Predictor,
    inputs: Vec<Port>,
    optional_inputs: Vec<Port>,
    outputs: Vec<Port>,
    metadata: Metadata,
    input_types: HashMap<String, ValueType>,
    output_positions: HashMap<String, usize>,
    /// For each output, the memory of the arrays that Python has finished with.
    recyclers: Vec<Arc<Recycler>>,
}

#[pymethods]
impl OnnxSession {
    #[new]
    fn new(model: &Bound<PyAny>, optimize: bool) -> Result<Self> {
        let options = PredictorOptions::new().optimize(optimize);
        let py = model.py();
        Ok(if let Ok(bytes) = model.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
            py.detach(|| Self::load(Model::from_bytes(bytes)?, &options))?
        } else {
            let path: PathBuf = model.extract()?;
            py.detach(|| Self::load(Model::open(path)?, &options))?
        })
    }

    #[getter]
    fn inputs(&self, py: Python) -> PyResult<Vec<PyPort>> {
        ports(py, &self.inputs)
    }

    #[getter]
    fn optional_inputs(&self, py: Python) -> PyResult<Vec<PyPort>> {
        ports(py, &self.optional_inputs)
    }

    #[getter]
    fn outputs(&self, py: Python) -> PyResult<Vec<PyPort>> {
        ports(py, &self.outputs)
    }

    /// The fields of `ModelMetadata`.
    #[getter]
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let metadata = &self.metadata;
        let fields = PyDict::new(py);
        fields.set_item("producer_name", &metadata.producer)?;
        fields.set_item("graph_name", &metadata.graph_name)?;
        fields.set_item("graph_description", &metadata.graph_description)?;
        fields.set_item("domain", &metadata.domain)?;
        fields.set_item("description", &metadata.description)?;
        fields.set_item("version", metadata.version)?;
        fields.set_item("custom_metadata_map", &metadata.properties)?;
        Ok(fields)
    }

    /// The outputs with these names, or all of them if there is none.
    fn run<'py>(
        &self,
        names: Vec<String>,
        feed: &Bound<'py, PyDict>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        let py = feed.py();
        let wanted = match names.is_empty() {
            true => Vec::from_iter(0..self.outputs.len()),
            false => {
                names.iter().map(|name| self.output_position(name)).collect::<PyResult<_>>()?
            }
        };
        let read = |(name, value): (Bound<PyAny>, Bound<PyAny>)| self.read_input(&name, &value);
        let mut inputs = feed.iter().map(read).collect::<Result<Vec<_>>>()?;
        let mut outputs = run_interruptibly(py, |cancel| self.compute(&mut inputs, cancel))?;

        let mut made = vec![None; outputs.len()];
        let convert = |position: usize| {
            if let Some(repeated) = &made[position] {
                return Ok(Bound::clone(repeated));
            }
            let recycler = Arc::downgrade(&self.recyclers[position]);
            let value = values::into_python(py, std::mem::take(&mut outputs[position]), recycler)?;
            Ok(made[position].insert(value).clone())
        };
        wanted.into_iter().map(convert).collect()
    }
}

impl OnnxSession {
    fn load(model: Model, options: &PredictorOptions) -> anyhow::Result<Self> {
        let inputs = model.inputs().to_vec();
        let optional_inputs = model.optional_inputs().to_vec();
        let outputs = model.outputs().to_vec();
        let typed = |port: &Port| (port.name.clone(), port.value_type.clone());
        Ok(Self {
            metadata: model.metadata().clone(),
            predictor: model.into_predictor_with(options)?,
            input_types: inputs.iter().chain(&optional_inputs).map(typed).collect(),
            output_positions: outputs.iter().map(|port| port.name.clone()).zip(0..).collect(),
            recyclers: outputs.iter().map(|_| Arc::new(Recycler::new(SPARES_PER_OUTPUT))).collect(),
            inputs,
            optional_inputs,
            outputs,
        })
    }

    fn output_position(&self, name: &str) -> PyResult<usize> {
        self.output_positions.get(name).copied().ok_or_else(|| {
            let all = self.predictor.outputs();
            PyValueError::new_err(format!(
                "the model has no output `{name}`; its outputs are {all:?}"
            ))
        })
    }

    fn read_input(&self, name: &Bound<PyAny>, value: &Bound<PyAny>) -> Result<(&str, Blob)> {
        let name: String = name.extract()?;
        let (name, value_type) = self.input_types.get_key_value(&name).ok_or_else(|| {
            let all = self.predictor.inputs();
            PyValueError::new_err(format!(
                "the model has no input `{name}`; its inputs are {all:?}"
            ))
        })?;
        let blob = values::from_python(value, value_type);
        Ok((name, blob.with_context(|| format!("input `{name}`"))?))
    }

    /// The inputs borrow Python's arrays, so they are handed back to be dropped with the GIL.
    fn compute(
        &self,
        inputs: &mut [(&str, Blob)],
        cancel: CancelToken,
    ) -> anyhow::Result<Vec<Blob>> {
        let mut session = self.predictor.session()?;
        let handles = inputs.iter().map(|(name, _)| session.input_blob(name));
        let handles = handles.collect::<anyhow::Result<Vec<_>>>()?;
        let mut exchange = || {
            for (handle, (_, blob)) in handles.iter().zip(&mut *inputs) {
                std::mem::swap(&mut *handle.write(), blob);
            }
        };
        for (output, recycler) in session.output_blobs().iter().zip(&self.recyclers) {
            output.write().set(recycler.take());
        }
        exchange();
        let outcome = session.run_with(|cx| cx.with_cancel_token(cancel));
        exchange();
        outcome?;
        Ok(session
            .output_blobs()
            .iter()
            .map(|output| std::mem::take(&mut *output.write()))
            .collect())
    }
}

fn ports(py: Python, ports: &[Port]) -> PyResult<Vec<PyPort>> {
    let size = |size: &Size| match size {
        Size::Fixed(size) => size.into_py_any(py),
        Size::Named(name) => name.into_py_any(py),
        _ => Ok(py.None()),
    };
    let port = |Port { name, value_type, .. }: &Port| {
        let sizes = match value_type {
            ValueType::Tensor(_, Some(sizes)) => &sizes[..],
            _ => &[],
        };
        Ok((name.clone(), type_name(value_type), sizes.iter().map(size).collect::<PyResult<_>>()?))
    };
    ports.iter().map(port).collect()
}

/// As in `seq(tensor(float))`.
fn type_name(value_type: &ValueType) -> String {
    let element = |dtype: &DType| match dtype {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        DType::F8E8M0 | DType::F6E2M3 | DType::F6E3M2 | DType::F4E2M1 => {
            dtype.name().trim_end_matches(['f', 'n', 'u']).replace('_', "")
        }
        _ => dtype.name().replace('_', ""),
    };
    match value_type {
        ValueType::Tensor(dtype, _) => format!("tensor({})", element(dtype)),
        ValueType::Sequence(inner) => format!("seq({})", type_name(inner)),
        ValueType::Optional(inner) => format!("optional({})", type_name(inner)),
        ValueType::Map(key, value) => format!("map({},tensor({}))", element(key), element(value)),
        _ => String::new(),
    }
}
