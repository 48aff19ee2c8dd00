//! A predictor that reads NumPy's arrays straight into its own buffers.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use doppio::predictor::{Size, ValueType};
use doppio::prelude::*;
use numpy::PyArrayDescr;
use pyo3::prelude::*;

use crate::arrays::dtype_of;
use crate::error::Result;
use crate::onnx::{PyPort, ports};
use crate::serving::answer;
use crate::workspace::PyWorkspace;

/// A model with fixed weights, which any number of threads may run at once.
#[pyclass(name = "Predictor", module = "doppio._doppio", frozen, subclass)]
pub(crate) struct PyPredictor {
    pub(crate) predictor: Arc<Predictor>,
    device: Device,
}

/// The keywords of `doppio.workspace.Predictor`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options<'py> {
    device: String,
    optimize: bool,
    root_folder: PathBuf,
    allow_any_path: bool,
    threads: usize,
    memory_limit: Option<usize>,
    input_types: Vec<(String, Bound<'py, PyArrayDescr>, Option<DeclaredShape>)>,
}

type DeclaredShape = Vec<Option<DeclaredSize>>;

#[derive(FromPyObject)]
enum DeclaredSize {
    Fixed(usize),
    Named(String),
}

fn declared_size(declared: Option<DeclaredSize>) -> Size {
    match declared {
        Some(DeclaredSize::Fixed(size)) => Size::Fixed(size),
        Some(DeclaredSize::Named(name)) => Size::Named(name),
        None => Size::Any,
    }
}

#[pymethods]
impl PyPredictor {
    #[new]
    fn new(
        py: Python,
        init_net: &[u8],
        predict_net: &[u8],
        parent: Option<&PyWorkspace>,
        given: Options,
    ) -> Result<Self> {
        let device = given.device.parse()?;
        let mut options = PredictorOptions::new()
            .device(device)
            .optimize(given.optimize)
            .root_folder(given.root_folder)
            .confine_files(!given.allow_any_path)
            .threads(given.threads);
        if let Some(bytes) = given.memory_limit {
            options = options.memory_limit(bytes);
        }
        for (name, dtype, shape) in given.input_types {
            let sizes = shape.map(|shape| shape.into_iter().map(declared_size).collect());
            options = options.declare_input(&name, ValueType::Tensor(dtype_of(&dtype)?, sizes));
        }
        if let Some(parent) = parent {
            options = options.parent(&parent.0);
        }
        py.detach(|| {
            let init = NetDef::from_bytes(init_net).context("cannot read the init net")?;
            let predict = NetDef::from_bytes(predict_net).context("cannot read the predict net")?;
            Ok(Self { predictor: Arc::new(options.load(init, predict)?), device })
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

    /// The ports of `inputs` and of `outputs`.
    fn _ports(&self, py: Python) -> PyResult<[Vec<PyPort>; 2]> {
        let inputs = &self.predictor.input_ports()[..self.inputs().len()];
        Ok([ports(py, inputs)?, ports(py, self.predictor.output_ports())?])
    }

    /// Runs on a list of arrays, or a dict of them by name, and returns a list of new arrays.
    ///
    /// After `timeout` seconds it stops, and raises `doppio.serving.TimedOut`.
    #[pyo3(signature = (inputs, *, timeout = None))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        timeout: Option<f64>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        answer(&self.predictor, inputs, timeout, |sources, timeout, cancel| {
            let mut session = self.predictor.session()?;
            for (name, source) in sources {
                source
                    .copy_into(session.input_blob(name)?.write().tensor_mut(), self.device)
                    .with_context(|| format!("input `{name}`"))?;
            }
            session.run_with_timeout(timeout, |cx| cx.with_cancel_token(cancel))?;
            session.outputs()
        })
    }
}
