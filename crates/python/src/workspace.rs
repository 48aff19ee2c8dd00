//! A workspace, with definitions as bytes. `doppio.workspace` gives it Caffe2's interface.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use doppio::net::PlanOptions;
use doppio::ops::storage;
use doppio::prelude::*;
use doppio::profile::Profiler;
use pyo3::prelude::*;

use crate::blob::{PyBlob, parse_device};
use crate::error::Result;
use crate::interrupt::run_interruptibly;
use crate::value::{Fed, Fetched};

/// Named blobs and nets.
#[pyclass(name = "Workspace", module = "doppio._doppio", frozen)]
pub(crate) struct PyWorkspace(pub(crate) Workspace);

#[pymethods]
impl PyWorkspace {
    #[new]
    fn new(root_folder: PathBuf) -> Self {
        Self(Workspace::with_root_folder(root_folder))
    }

    fn child(&self) -> Self {
        Self(self.0.child())
    }

    fn root_folder(&self) -> &std::ffi::OsStr {
        self.0.root_folder().as_os_str()
    }

    fn blobs(&self) -> Vec<String> {
        self.0.blob_names()
    }

    fn has_blob(&self, name: &str) -> bool {
        self.0.has_blob(name)
    }

    fn blob(&self, name: &str) -> Result<PyBlob> {
        Ok(PyBlob(self.0.blob(name)?))
    }

    fn create_blob(&self, name: &str) -> PyBlob {
        PyBlob(self.0.create_blob(name))
    }

    fn remove_blob(&self, py: Python, name: &str) -> bool {
        py.detach(|| self.0.remove_blob(name))
    }

    fn feed(&self, name: &str, value: &Bound<PyAny>, device_option: Option<&[u8]>) -> Result<()> {
        let device = parse_device(device_option)?;
        let mut fed = Fed::new(value)?;
        let stored = value.py().detach(|| fed.store(&mut self.0.create_blob(name).write(), device));
        Ok(stored.with_context(|| format!("cannot feed blob `{name}`"))?)
    }

    fn fetch<'py>(&self, py: Python<'py>, name: &str) -> Result<Bound<'py, PyAny>> {
        py.detach(|| Fetched::new(&self.0.blob(name)?.read()))?.into_python(py)
    }

    fn nets(&self) -> Vec<String> {
        self.0.net_names()
    }

    /// Returns the net's name.
    fn create_net(&self, py: Python, net: &[u8], overwrite: bool) -> Result<String> {
        py.detach(|| {
            let def = NetDef::from_bytes(net)?;
            let net = if overwrite { self.0.overwrite_net(&def) } else { self.0.create_net(&def) };
            Ok(net?.name().to_owned())
        })
    }

    fn remove_net(&self, py: Python, name: &str) -> bool {
        py.detach(|| self.0.remove_net(name))
    }

    fn run_net(&self, py: Python, name: &str, times: usize) -> Result<()> {
        self.run(py, |cx| {
            let net = self.0.net(name)?;
            (0..times).try_for_each(|_| net.run(cx))
        })
    }

    fn run_net_once(&self, py: Python, net: &[u8]) -> Result<()> {
        self.run(py, |cx| cx.run_net_once(&NetDef::from_bytes(net)?))
    }

    fn run_operator_once(&self, py: Python, operator: &[u8]) -> Result<()> {
        self.run(py, |cx| cx.run_operator_once(&OperatorDef::from_bytes(operator)?))
    }

    fn run_plan(&self, py: Python, plan: &[u8]) -> Result<()> {
        self.run(py, |cx| cx.run_plan(&PlanDef::from_bytes(plan)?, &PlanOptions::new()))
    }

    /// Runs a net `times` times. Returns each operator's total seconds by position, and tables.
    fn profile_net(&self, py: Python, name: &str, times: u64) -> Result<(Vec<f64>, String)> {
        const OPERATORS_SHOWN: usize = 20;
        self.run(py, |cx| {
            let net = self.0.net(name)?;
            let profiler = Arc::new(Profiler::new());
            let cx = cx.clone().with_observer(profiler.clone());
            (0..times).try_for_each(|_| net.run(&cx))?;
            let seconds =
                profiler.outermost_times().iter().map(|time| time.as_secs_f64()).collect();
            Ok((seconds, profiler.report().tables(times, OPERATORS_SHOWN).to_string()))
        })
    }

    /// The init and predict nets of `net`, with the present values of `parameters`.
    fn export(&self, py: Python, net: &[u8], parameters: Vec<String>) -> Result<[Vec<u8>; 2]> {
        py.detach(|| {
            let (init, predict) = storage::export(&self.0, &NetDef::from_bytes(net)?, parameters)?;
            Ok([init.to_binary(), predict.to_binary()])
        })
    }
}

impl PyWorkspace {
    /// Calls `work` in this workspace without the GIL, until it ends or is interrupted.
    pub(crate) fn run<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&RunContext) -> anyhow::Result<T> + Send,
    ) -> Result<T> {
        run_interruptibly(py, |cancel| work(&RunContext::new(&self.0).with_cancel_token(cancel)))
    }
}
