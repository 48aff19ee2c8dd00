//! The native half of `doppio.serving`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use doppio::batching::{self, BatchOptions};
use doppio::net::CancelToken;
use doppio::predictor::{self, Predictor, Wait};
use doppio::tensor::Tensor;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{ArraySource, into_python};
use crate::error::{Error, Result};
use crate::interrupt::{run_interruptibly, timeout_of};
use crate::onnx::OnnxSession;
use crate::predictor::PyPredictor;

pyo3::import_exception!(doppio.serving, InvalidInput);
pyo3::import_exception!(doppio.serving, OverMemoryLimit);
pyo3::import_exception!(doppio.serving, QueueFull);
pyo3::import_exception!(doppio.serving, TimedOut);

/// Gives the error of a run the exception for its cause, if that has one.
pub(crate) fn typed(Error(error): Error) -> Error {
    let exception: fn(String) -> PyErr = if error.is::<predictor::InvalidInput>() {
        InvalidInput::new_err
    } else if error.is::<predictor::OverMemoryLimit>() {
        OverMemoryLimit::new_err
    } else if error.is::<predictor::TimedOut>() {
        TimedOut::new_err
    } else if error.is::<batching::QueueFull>() {
        QueueFull::new_err
    } else {
        return Error(error);
    };
    exception(format!("{error:#}")).into()
}

/// Answers a request in Python's terms. `compute` runs without the GIL, and gives the outputs.
pub(crate) fn answer<'py, F>(
    predictor: &Predictor,
    inputs: &Bound<'py, PyAny>,
    timeout: Option<f64>,
    compute: F,
) -> Result<Vec<Bound<'py, PyAny>>>
where
    F: FnOnce(
            &[(String, ArraySource)],
            Option<Duration>,
            CancelToken,
        ) -> anyhow::Result<Vec<Tensor>>
        + Send,
{
    let py = inputs.py();
    let timeout = timeout_of(timeout)?;
    let sources = named_sources(predictor, inputs).map_err(typed)?;
    let outputs = run_interruptibly(py, |cancel| compute(&sources, timeout, cancel));
    outputs.map_err(typed)?.into_iter().map(|output| into_python(py, output)).collect()
}

/// The arrays in a list or a dict, each with the name of the input that it is for.
fn named_sources(
    predictor: &Predictor,
    inputs: &Bound<PyAny>,
) -> Result<Vec<(String, ArraySource)>> {
    if let Ok(by_name) = inputs.cast::<PyDict>() {
        let source =
            |(name, value): (Bound<PyAny>, _)| Ok((name.to_string(), ArraySource::new(&value)?));
        return by_name.iter().map(source).collect();
    }
    if inputs.is_instance_of::<numpy::PyUntypedArray>() {
        let message = "expected a list or a dict of arrays, found one array; write `run([x])`";
        return Err(pyo3::exceptions::PyTypeError::new_err(message).into());
    }
    let names = predictor.positional_inputs(inputs.len()?)?;
    let values = inputs.try_iter()?;
    names.zip(values).map(|(name, value)| Ok((name.into(), ArraySource::new(&value?)?))).collect()
}

#[derive(FromPyObject)]
enum Model<'py> {
    Caffe2(PyRef<'py, PyPredictor>),
    Onnx(PyRef<'py, OnnxSession>),
}

/// Runs the requests of many threads in batches.
#[pyclass(module = "doppio._doppio", frozen)]
pub(crate) struct Batcher {
    batcher: batching::Batcher,
    predictor: Arc<Predictor>,
}

#[pymethods]
impl Batcher {
    #[new]
    fn new(model: Model, max_rows: usize, max_wait: f64, capacity: usize) -> Result<Self> {
        let predictor = match &model {
            Model::Caffe2(model) => Arc::clone(&model.predictor),
            Model::Onnx(model) => Arc::clone(&model.predictor),
        };
        let max_wait = timeout_of(Some(max_wait))?.unwrap_or(Duration::MAX);
        let options = BatchOptions::new().max_rows(max_rows).max_wait(max_wait).capacity(capacity);
        Ok(Self { batcher: batching::Batcher::new(Arc::clone(&predictor), options)?, predictor })
    }

    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        timeout: Option<f64>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        answer(&self.predictor, inputs, timeout, |sources, timeout, cancel| {
            let ordered = self.in_order(sources).map_err(predictor::InvalidInput::because)?;
            let tensors = ordered.into_iter().map(ArraySource::to_tensor);
            let reply = self.batcher.submit(tensors.collect::<anyhow::Result<_>>()?)?;
            reply.wait(Wait::until_cancelled(&cancel).with_timeout(timeout))
        })
    }
}

impl Batcher {
    fn in_order<'a>(
        &self,
        sources: &'a [(String, ArraySource)],
    ) -> anyhow::Result<Vec<&'a ArraySource>> {
        let names = Vec::from_iter(self.predictor.positional_inputs(sources.len())?);
        for (name, _) in sources {
            ensure!(
                names.contains(&name.as_str()),
                "expected the inputs {names:?}, found `{name}`"
            );
        }
        let find = |wanted: &str| {
            let found = sources.iter().find(|(name, _)| name == wanted).map(|(_, source)| source);
            found.with_context(|| format!("input `{wanted}` is missing"))
        };
        names.into_iter().map(find).collect()
    }
}
