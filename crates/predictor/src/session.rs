//! One caller's use of a predictor.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use doppio_blob::BlobHandle;
use doppio_graph::KvCache;
use doppio_net::{RunContext, Wait};
use doppio_tensor::__private::allocated_bytes;
use doppio_tensor::{DType, Device, Tensor};

use crate::engine::Instance;
use crate::run::HAS_CLOCK;
use crate::spares::{Buffers, free};
use crate::{InvalidInput, OverMemoryLimit, Predictor};

/// Exclusive use of one set of a [`Predictor`]'s working buffers, which return to it on drop.
///
/// Inputs must be fed again for each run, since the net may overwrite them.
///
/// ```
/// # use doppio_cpu_backend as _;
/// # use doppio_predictor::Predictor;
/// # use doppio_proto::{NetDef, OperatorDef};
/// # use doppio_tensor::Tensor;
/// let net = NetDef::new("net").with_op(OperatorDef::new("Negative", ["x"], ["y"]));
/// let predictor = Predictor::new(NetDef::default(), net)?;
/// let mut session = predictor.session()?;
/// for x in [1.0f32, 2.0] {
///     session.input_blob("x")?.write().tensor_mut().assign(&[1], &[x])?;
///     session.run()?;
///     assert_eq!(session.output_blobs()[0].read().tensor()?.data::<f32>()?, [-x]);
/// }
/// # anyhow::Ok(())
/// ```
pub struct Session<'a> {
    predictor: &'a Predictor,
    /// Taken only by `drop`.
    buffers: Option<Buffers>,
    /// What its thread had allocated when it began.
    allocated: i64,
    has_hit_limit: bool,
}

impl<'a> Session<'a> {
    pub(crate) fn new(predictor: &'a Predictor, mut buffers: Buffers) -> Self {
        buffers.instance.forget_inputs();
        Self {
            predictor,
            buffers: Some(buffers),
            allocated: allocated_bytes(),
            has_hit_limit: false,
        }
    }

    fn instance(&mut self) -> &mut dyn Instance {
        &mut *self.buffers.as_mut().expect("only `drop` takes the buffers").instance
    }

    /// The blob to write an input into, for the next run only. It holds memory worth reusing.
    pub fn input_blob(&mut self, name: &str) -> Result<BlobHandle> {
        let interface = &self.predictor.interface;
        let is_in = |names: &[String]| names.iter().any(|known| known == name);
        if let Some(blob) = self.instance().feed(name) {
            Ok(blob)
        } else if is_in(&interface.ignored) {
            Ok(BlobHandle::default())
        } else if is_in(&interface.weights) {
            Err(InvalidInput::because(anyhow!(
                "`{name}` is a weight; to feed it, load the model without optimisation"
            )))
        } else {
            let all = &interface.inputs;
            Err(InvalidInput::because(anyhow!(
                "the model has no input `{name}`; its inputs are {all:?}"
            )))
        }
    }

    /// Copies a tensor into an input.
    pub fn feed(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let is_text = tensor.dtype() == DType::String;
        let device = if is_text { Device::Cpu } else { self.predictor.device };
        self.input_blob(name)?
            .write()
            .tensor_mut()
            .copy_on(device, tensor)
            .with_context(|| format!("input `{name}`"))
    }

    /// Runs the net.
    pub fn run(&mut self) -> Result<()> {
        self.run_with(|cx| cx)
    }

    /// Runs the net until `wait` ends, as [`Predictor::run_within`] does.
    pub fn run_within(&mut self, wait: Wait) -> Result<()> {
        let (cancel, timeout) = wait.into_parts();
        self.run_with_timeout(timeout, |cx| cx.with_cancel_token(cancel.clone()))
    }

    /// Runs the net, with whatever cancellation token and observers `configure` adds.
    pub fn run_with(&mut self, configure: impl FnOnce(RunContext) -> RunContext) -> Result<()> {
        self.run_with_timeout(None, configure)
    }

    #[doc(hidden)]
    pub fn run_with_timeout(
        &mut self,
        timeout: Option<Duration>,
        configure: impl FnOnce(RunContext) -> RunContext,
    ) -> Result<()> {
        let predictor = self.predictor;
        let outcome = predictor.run_instance(self.instance(), timeout, configure);
        self.instance().forget_inputs();
        self.has_hit_limit |= outcome.as_ref().is_err_and(|error| error.is::<OverMemoryLimit>());
        outcome
    }

    /// The blobs that hold the outputs, in order, until the next run or the end of the session.
    pub fn output_blobs(&self) -> &[BlobHandle] {
        self.buffers.as_ref().map_or(&[], |buffers| buffers.instance.outputs())
    }

    /// Copies of the outputs, on the CPU.
    pub fn outputs(&self) -> Result<Vec<Tensor>> {
        let copy = |(blob, name): (&BlobHandle, _)| {
            let blob = blob.read();
            let copy = match blob.downcast_ref::<KvCache>() {
                Some(cache) => cache.to_tensor(),
                None => blob.tensor().and_then(|tensor| tensor.to_device(Device::Cpu)),
            };
            copy.with_context(|| format!("output `{name}`"))
        };
        self.output_blobs().iter().zip(self.predictor.outputs()).map(copy).collect()
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let Some(mut buffers) = self.buffers.take() else { return };
        // Buffers that are never measured are never freed, and so operators keep their state.
        if HAS_CLOCK && self.predictor.engine.is_pure() {
            buffers.may_have_grown(allocated_bytes().abs_diff(self.allocated));
            // A limit counts only growth, so each try of an oversized request would get further.
            let limit = self.predictor.memory_limit.unwrap_or(usize::MAX);
            if self.has_hit_limit || buffers.bytes > limit {
                return free(vec![buffers]);
            }
        }
        self.predictor.spares.give_back(buffers);
    }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.predictor).finish()
    }
}
