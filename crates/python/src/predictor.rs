//! A predictor that reads NumPy's arrays straight into its own buffers.

use std::path::PathBuf;

use anyhow::Context;
use doppio::prelude::*;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{ArraySource, into_python};
use crate::error::Result;
use crate::interrupt::run_interruptibly;
use crate::workspace::PyWorkspace;

/// A model with fixed weights, which any number of threads may run at once.
#[pyclass(name = "Predictor", module = "doppio._doppio", frozen, subclass)]
pub(crate) struct PyPredictor {
    predictor: Predictor,
    device: Device,
}

#[pymethods]
impl PyPredictor {
    #[new]
    fn new(
        py: Python,
        init_net: &[u8],
        predict_net: &[u8],
        device: &str,
        optimize: bool,
        parent: Option<&PyWorkspace>,
        files: (PathBuf, bool),
    ) -> Result<Self> {
        let (root_folder, allow_any_path) = files;
        let device = device.parse()?;
        let mut options = PredictorOptions::new()
            .device(device)
            .optimize(optimize)
            .root_folder(root_folder)
            .confine_files(!allow_any_path);
        if let Some(parent) = parent {
            options = options.parent(&parent.0);
        }
        py.detach(|| {
            let init = NetDef::from_bytes(init_net).context("cannot read the init net")?;
            let predict = NetDef::from_bytes(predict_net).context("cannot read the predict net")?;
            Ok(Self { predictor: options.load(init, predict)?, device })
        })
    }

    /// The names of the inputs, in the order in which `run` takes a list.
    #[getter]
    fn inputs(&self) -> &[String] {
        self.predictor.inputs()
    }

    /// The names of the inputs that the init net gives a default. In a list, they follow `inputs`.
    #[getter]
    fn optional_inputs(&self) -> &[String] {
        self.predictor.optional_inputs()
    }

    /// The names of the outputs, in the order in which `run` returns them.
    #[getter]
    fn outputs(&self) -> &[String] {
        self.predictor.outputs()
    }

    /// Runs on a list of arrays, or a dict of them by name, and returns a list of new arrays.
    fn run<'py>(&self, inputs: &Bound<'py, PyAny>) -> Result<Vec<Bound<'py, PyAny>>> {
        let py = inputs.py();
        let sources = self.named_sources(inputs)?;
        let outputs = run_interruptibly(py, |cancel| {
            let mut session = self.predictor.session()?;
            for (name, source) in &sources {
                source
                    .copy_into(session.input_blob(name)?.write().tensor_mut(), self.device)
                    .with_context(|| format!("input `{name}`"))?;
            }
            session.run_with(|cx| cx.with_cancel_token(cancel))?;
            session.outputs()
        })?;
        outputs.into_iter().map(|output| into_python(py, output)).collect()
    }
}

impl PyPredictor {
    fn named_sources(&self, inputs: &Bound<PyAny>) -> Result<Vec<(String, ArraySource)>> {
        if let Ok(by_name) = inputs.cast::<PyDict>() {
            let source = |(name, value): (Bound<PyAny>, _)| {
                Ok((name.to_string(), ArraySource::new(&value)?))
            };
            return by_name.iter().map(source).collect();
        }
        if inputs.is_instance_of::<numpy::PyUntypedArray>() {
            let message = "expected a list or a dict of arrays, found one array; write `run([x])`";
            return Err(pyo3::exceptions::PyTypeError::new_err(message).into());
        }
        let names = self.predictor.positional_inputs(inputs.len()?)?;
        let values = inputs.try_iter()?;
        names
            .zip(values)
            .map(|(name, value)| Ok((name.into(), ArraySource::new(&value?)?)))
            .collect()
    }
}
