//! How to load a predictor.

use std::path::PathBuf;

use anyhow::Result;
use doppio_graph::{Port, ValueType};
use doppio_tensor::Device;
use doppio_threads::ThreadPool;
use doppio_workspace::Workspace;

use crate::Predictor;

/// How to load a [`Predictor`].
#[derive(Clone, Debug)]
#[must_use]
#[cfg_attr(not(feature = "caffe2"), expect(dead_code, reason = "only nets use files and parents"))]
pub struct PredictorOptions {
    pub(crate) optimize: bool,
    pub(crate) device: Device,
    threads: Option<usize>,
    memory_limit: Option<usize>,
    pub(crate) declared: Vec<Port>,
    pub(crate) root_folder: PathBuf,
    pub(crate) confine_files: bool,
    pub(crate) parent: Option<Workspace>,
}

impl Default for PredictorOptions {
    fn default() -> Self {
        Self {
            optimize: true,
            device: Device::Cpu,
            threads: None,
            memory_limit: None,
            declared: Vec::new(),
            root_folder: ".".into(),
            confine_files: true,
            parent: None,
        }
    }
}

impl PredictorOptions {
    /// Optimised, on the CPU, and confined to files under the current folder.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to fold, fuse, change layouts and reuse memory. If not, weights can be fed too.
    pub fn optimize(self, optimize: bool) -> Self {
        Self { optimize, ..self }
    }

    /// Where to run, whatever device the nets were saved for.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Gives the predictor a pool of its own, in which a run uses this many threads, the caller
    /// included. With 0, the default, it shares the process's pool.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: (threads > 0).then_some(threads), ..self }
    }

    /// The most bytes that one run may allocate for tensors. Past that, it fails with
    /// [`OverMemoryLimit`](crate::OverMemoryLimit).
    ///
    /// The buffers that it reuses from earlier runs do not count, and hold about as much at most.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Says what an input of a Caffe2 model must be, as its files do not. Each run checks it, and
    /// the types of the outputs follow from it.
    pub fn declare_input(mut self, name: &str, value_type: ValueType) -> Self {
        self.declared.retain(|port| port.name != name);
        self.declared.push(Port::new(name.to_owned(), value_type));
        self
    }

    /// The folder that the model's own paths start from. A parent's takes its place.
    pub fn root_folder(self, root_folder: impl Into<PathBuf>) -> Self {
        Self { root_folder: root_folder.into(), ..self }
    }

    /// Whether to refuse the model any file outside the root folder.
    pub fn confine_files(self, confine_files: bool) -> Self {
        Self { confine_files, ..self }
    }

    /// A workspace whose blobs the model may read. On the CPU, each run sees their present values;
    /// once a weight there has changed, the model runs without optimisation.
    pub fn parent(self, parent: &Workspace) -> Self {
        Self { parent: Some(parent.clone()), ..self }
    }

    /// Calls `load` on the threads that the predictor will have, and gives it those and its limits.
    pub(crate) fn on_threads(&self, load: impl FnOnce() -> Result<Predictor>) -> Result<Predictor> {
        let pool = self.threads.map(ThreadPool::new);
        let predictor = match &pool {
            Some(pool) => pool.install(load),
            None => load(),
        };
        let has_parent = self.parent.is_some();
        Ok(Predictor { pool, memory_limit: self.memory_limit, has_parent, ..predictor? })
    }
}
