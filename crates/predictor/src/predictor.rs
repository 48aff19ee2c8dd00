//! The loaded model.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use doppio_graph::Port;
use doppio_net::Wait;
use doppio_proto::NetDef;
use doppio_tensor::{Device, Tensor};
use doppio_threads::ThreadPool;

use crate::engine::Engine;
use crate::interface::Interface;
use crate::spares::Spares;
use crate::{InvalidInput, Session};

/// A model with fixed weights. Any number of threads may run it at once; they share the weights,
/// and split its threads evenly.
pub struct Predictor {
    pub(crate) interface: Interface,
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) device: Device,
    /// Its own threads, unless it shares those of the process.
    pub(crate) pool: Option<ThreadPool>,
    pub(crate) memory_limit: Option<usize>,
    /// Whether it reads the blobs of a workspace that others may write.
    pub(crate) has_parent: bool,
    pub(crate) spares: Arc<Spares>,
}

impl Predictor {
    pub(crate) fn from_engine(
        interface: Interface,
        engine: Arc<dyn Engine>,
        device: Device,
    ) -> Result<Self> {
        let predictor = Self {
            interface,
            engine,
            device,
            pool: None,
            memory_limit: None,
            has_parent: false,
            spares: Arc::default(),
        };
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

    /// The inputs of an ONNX decoder that take a `KvCache` in place of a tensor, through
    /// [`Session::input_blob`]. The output that continues such an input is then a cache too.
    pub fn cache_inputs(&self) -> &[String] {
        &self.interface.caches
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[String] {
        &self.interface.outputs
    }

    /// The name, type and shape of each of [`inputs`](Self::inputs), and then of each optional one.
    ///
    /// Of a Caffe2 model's, it knows what was [declared](crate::PredictorOptions::declare_input), or
    /// what a first convolution or fully connected layer needs.
    pub fn input_ports(&self) -> &[Port] {
        &self.interface.input_ports
    }

    /// The name, type and shape of each output, as far as they are known before a run.
    pub fn output_ports(&self) -> &[Port] {
        &self.interface.output_ports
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
        if !(required.len()..=inputs.len() + optional.len()).contains(&count) {
            let error = anyhow!("the model takes the inputs {inputs:?}, but {count} were given");
            return Err(InvalidInput::because(error));
        }
        let first = if count == required.len() { required } else { inputs };
        Ok(first.iter().chain(optional).take(count).map(String::as_str))
    }

    /// Runs on inputs in the order of [`inputs`](Self::inputs), and returns the outputs on the CPU.
    ///
    /// # Errors
    /// With the cause [`InvalidInput`] or [`OverMemoryLimit`](crate::OverMemoryLimit) if the request
    /// is to blame. Otherwise, if an operator fails or an output is no tensor.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.run_on(
            self.positional_inputs(inputs.len())?.zip(inputs.iter().copied()),
            Wait::forever(),
        )
    }

    /// Like [`run`](Self::run), with inputs by name.
    pub fn run_named(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        self.run_within(inputs, Wait::forever())
    }

    /// Like [`run_named`](Self::run_named), but fails with [`TimedOut`](crate::TimedOut) or
    /// [`Cancelled`](crate::Cancelled) once `wait` ends. That takes effect within milliseconds, and
    /// leaves the predictor as it was.
    pub fn run_within(&self, inputs: &[(&str, &Tensor)], wait: Wait) -> Result<Vec<Tensor>> {
        self.run_on(inputs.iter().copied(), wait)
    }

    fn run_on<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a str, &'a Tensor)>,
        wait: Wait,
    ) -> Result<Vec<Tensor>> {
        let mut session = self.session()?;
        for (name, tensor) in inputs {
            session.feed(name, tensor)?;
        }
        session.run_within(wait)?;
        session.outputs()
    }

    /// Borrows a set of working buffers, to feed and read without further copies or allocation.
    pub fn session(&self) -> Result<Session<'_>> {
        Ok(Session::new(self, self.spares.take(|| Arc::clone(&self.engine).instantiate())?))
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
