//! The loaded model.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use doppio_process::sync::Mutex;
use doppio_proto::NetDef;
use doppio_tensor::{Device, Tensor};
use doppio_threads::ThreadPool;

use crate::Session;
use crate::engine::{Engine, Instance};
use crate::interface::Interface;

/// A model with fixed weights. Any number of threads may run it at once; they share the weights.
pub struct Predictor {
    pub(crate) interface: Interface,
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) device: Device,
    /// Its own threads, unless it shares those of the process.
    pub(crate) pool: Option<ThreadPool>,
    /// One for each caller that has run it at the same time.
    pub(crate) idle: Mutex<Vec<Box<dyn Instance>>>,
}

impl Predictor {
    pub(crate) fn from_engine(
        interface: Interface,
        engine: Arc<dyn Engine>,
        device: Device,
    ) -> Result<Self> {
        let predictor = Self { interface, engine, device, pool: None, idle: Mutex::default() };
        drop(predictor.session()?);
        Ok(predictor)
    }

    /// The true inputs, in order: what the net reads that has no value, or only a placeholder.
    pub fn inputs(&self) -> &[String] {
        &self.interface.inputs
    }

    /// Blobs that have a default value, which a run may replace.
    pub fn optional_inputs(&self) -> &[String] {
        &self.interface.optional
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[String] {
        &self.interface.outputs
    }

    /// The net as it runs, after any optimisation. For an ONNX model it only lists the steps, and
    /// no workspace can run it.
    pub fn net(&self) -> &NetDef {
        self.engine.net()
    }

    /// The names that a list of `count` unnamed inputs stands for: the inputs that have no value if
    /// there are that many, and otherwise the true inputs followed by the optional ones.
    pub fn positional_inputs(&self, count: usize) -> Result<impl Iterator<Item = &str>> {
        let Interface { inputs, required, optional, .. } = &self.interface;
        ensure!(
            (required.len()..=inputs.len() + optional.len()).contains(&count),
            "the model takes the inputs {inputs:?}, but {count} were given"
        );
        let first = if count == required.len() { required } else { inputs };
        Ok(first.iter().chain(optional).take(count).map(String::as_str))
    }

    /// Runs on inputs in the order of [`inputs`](Self::inputs), and returns the outputs on the CPU.
    ///
    /// # Errors
    /// If the inputs are too few or too many, an operator fails, or an output is no tensor.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.run_on(self.positional_inputs(inputs.len())?.zip(inputs.iter().copied()))
    }

    /// Like [`run`](Self::run), with inputs by name.
    pub fn run_named(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        self.run_on(inputs.iter().copied())
    }

    fn run_on<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a str, &'a Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let mut session = self.session()?;
        for (name, tensor) in inputs {
            session.feed(name, tensor)?;
        }
        session.run()?;
        session.outputs()
    }

    /// Borrows a set of working buffers, to feed and read without further copies or allocation.
    pub fn session(&self) -> Result<Session<'_>> {
        let idle = self.idle.lock().pop();
        Ok(Session::new(self, idle.map_or_else(|| Arc::clone(&self.engine).instantiate(), Ok)?))
    }
}

impl fmt::Debug for Predictor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Predictor")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
