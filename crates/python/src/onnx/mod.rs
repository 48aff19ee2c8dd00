//! The native half of `doppio.onnx`.

mod cache;
mod errors;
mod ports;
mod stop_flag;
mod values;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use doppio::blob::Blob;
use doppio::net::{CancelToken, RunContext};
use doppio::onnx::{KvCache, Metadata, Model, Port, Predictor, PredictorOptions};
use doppio::profile::Profiler;
use doppio::tensor::Device;
use doppio_process::sync::Mutex;
use doppio_threads::ThreadPool;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use self::errors::{InvalidArgument, InvalidGraph, failed, unreadable};
pub(crate) use self::ports::{PyPort, ports};
pub(crate) use self::stop_flag::StopFlag;
use crate::arrays::{Recycler, is_output};
use crate::error::{Result, raised};
use crate::interrupt::{run_interruptibly_under, timeout_of};

/// A caller usually still holds one run's output while it makes the next.
const SPARES_PER_OUTPUT: usize = 2;

/// A larger spare would keep the memory of one huge request, and lend it to small outputs for good.
const MAX_SPARE_BYTES: usize = 32 << 20;

/// Seeds the random operators of the ONNX models that are loaded next.
#[pyfunction]
pub(crate) fn set_onnx_seed(seed: i64) {
    doppio::onnx::set_seed(seed.cast_unsigned());
}

/// An ONNX model, which any number of threads may run at once.
#[pyclass(module = "doppio._doppio", frozen)]
pub(crate) struct OnnxSession {
    pub(crate) predictor: Arc<Predictor>,
    inputs: Vec<Port>,
    optional_inputs: Vec<Port>,
    outputs: Vec<Port>,
    metadata: Metadata,
    input_ports: HashMap<String, Port>,
    /// The inputs that take a cache.
    caches: HashSet<String>,
    output_positions: HashMap<String, usize>,
    /// For each output, the memory of the arrays that Python has finished with.
    recyclers: Vec<Arc<Recycler>>,
    profiler: Mutex<Option<Arc<Profiler>>>,
}

#[pymethods]
impl OnnxSession {
    /// `folder` holds the external data of a model that is given as bytes. `gpu` is the number of a
    /// CUDA device.
    #[new]
    #[pyo3(signature = (model, folder, optimize, threads, memory_limit, gpu = None))]
    fn new(
        model: &Bound<PyAny>,
        folder: Option<PathBuf>,
        optimize: bool,
        threads: usize,
        memory_limit: Option<usize>,
        gpu: Option<u16>,
    ) -> PyResult<Self> {
        let py = model.py();
        // A session with a count of threads starts none in the process's pool.
        let pool = (threads > 0).then(|| ThreadPool::new(threads));
        let read = |open: &(dyn Fn() -> anyhow::Result<Model> + Sync)| {
            py.detach(|| pool.as_ref().map_or_else(open, |pool| pool.install(open)))
        };
        let model = if let Ok(bytes) = model.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
            read(&|| match &folder {
                Some(folder) => Model::from_bytes_in(bytes, folder),
                None => Model::from_bytes(bytes),
            })
        } else {
            let path: PathBuf = model.extract()?;
            read(&|| Model::open(&path))
        };
        let model = model.map_err(unreadable)?;
        let device = gpu.map_or(Device::Cpu, Device::Cuda);
        let mut options =
            PredictorOptions::new().optimize(optimize).threads(threads).device(device);
        if let Some(bytes) = memory_limit {
            options = options.memory_limit(bytes);
        }
        py.detach(|| Self::load(model, &options)).map_err(raised::<InvalidGraph>)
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
        stop: Option<&StopFlag>,
        timeout: Option<f64>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        let py = feed.py();
        let wanted = match names.is_empty() {
            true => Vec::from_iter(0..self.outputs.len()),
            false => {
                names.iter().map(|name| self.output_position(name)).collect::<PyResult<_>>()?
            }
        };
        let mut inputs = self.read_inputs(feed).map_err(raised::<InvalidArgument>)?;
        let timeout = timeout_of(timeout)?;
        let stop = stop.map_or(Ok(CancelToken::never()), StopFlag::token)?;
        let outputs =
            run_interruptibly_under(py, &stop, |cancel| self.compute(&mut inputs, cancel, timeout));
        let mut outputs = outputs.map_err(failed)?;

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

    /// Times the operators of all runs from now on.
    fn start_profiling(&self) {
        *self.profiler.lock() = Some(Arc::new(Profiler::new()));
    }

    /// Writes their timeline, and says whether there was one.
    fn end_profiling(&self, path: PathBuf) -> Result<bool> {
        let Some(profiler) = self.profiler.lock().take() else { return Ok(false) };
        let mut file = BufWriter::new(File::create(path).map_err(PyErr::from)?);
        profiler.write_trace(&mut file)?;
        file.flush()?;
        Ok(true)
    }
}

impl OnnxSession {
    fn load(model: Model, options: &PredictorOptions) -> anyhow::Result<Self> {
        let inputs = model.inputs().to_vec();
        let optional_inputs = model.optional_inputs().to_vec();
        let outputs = model.outputs().to_vec();
        let named = |port: &Port| (port.name.clone(), port.clone());
        let recycler = |_| Arc::new(Recycler::new(SPARES_PER_OUTPUT).of_at_most(MAX_SPARE_BYTES));
        let metadata = model.metadata().clone();
        let predictor = Arc::new(model.into_predictor_with(options)?);
        Ok(Self {
            metadata,
            caches: predictor.cache_inputs().iter().cloned().collect(),
            predictor,
            input_ports: inputs.iter().chain(&optional_inputs).map(named).collect(),
            output_positions: outputs.iter().map(|port| port.name.clone()).zip(0..).collect(),
            recyclers: outputs.iter().map(recycler).collect(),
            profiler: Mutex::default(),
            inputs,
            optional_inputs,
            outputs,
        })
    }

    fn output_position(&self, name: &str) -> PyResult<usize> {
        self.output_positions.get(name).copied().ok_or_else(|| {
            let all = self.predictor.outputs();
            InvalidArgument::new_err(format!(
                "the model has no output `{name}`; its outputs are {all:?}"
            ))
        })
    }

    fn read_inputs(&self, feed: &Bound<PyDict>) -> anyhow::Result<Vec<(&str, Blob)>> {
        let read = |(name, value): (Bound<PyAny>, _)| self.read_input(name.extract()?, &value);
        let inputs = feed.iter().map(read).collect::<anyhow::Result<_>>()?;
        for port in &self.inputs {
            if !feed.contains(&port.name)? {
                port.check_input(&Blob::default())?;
            }
        }
        Ok(inputs)
    }

    fn read_input(&self, name: String, value: &Bound<PyAny>) -> anyhow::Result<(&str, Blob)> {
        let port = self.input_ports.get(&name).with_context(|| {
            format!("the model has no input `{name}`; its inputs are {:?}", self.predictor.inputs())
        })?;
        let takes_cache = self.caches.contains(&name);
        let mut blob = match takes_cache.then(|| cache::behind(value)).flatten() {
            Some(cache) => Blob::new(cache),
            None => values::from_python(value, &port.value_type)
                .with_context(|| format!("input `{name}`"))?,
        };
        port.check_input(&blob)?;
        // An output that comes back once is likely to do so at every step.
        if takes_cache && is_output(value) {
            blob = Blob::new(KvCache::new(blob.tensor()?)?);
        }
        Ok((&port.name, blob))
    }

    fn observed(&self, cx: RunContext) -> RunContext {
        match self.profiler.lock().clone() {
            Some(profiler) => cx.with_observer(profiler),
            None => cx,
        }
    }

    /// The inputs borrow Python's arrays, so they are handed back to be dropped with the GIL.
    fn compute(
        &self,
        inputs: &mut [(&str, Blob)],
        cancel: CancelToken,
        timeout: Option<Duration>,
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
        let outcome =
            session.run_with_timeout(timeout, |cx| self.observed(cx).with_cancel_token(cancel));
        exchange();
        outcome?;
        Ok(session
            .output_blobs()
            .iter()
            .map(|output| std::mem::take(&mut *output.write()))
            .collect())
    }
}
