//! What runs an optimised model: a net of Caffe2's operators, or a [plan](crate::plan).

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
use doppio_blob::{Blob, BlobHandle};
use doppio_net::RunContext;
use doppio_proto::NetDef;
use doppio_tensor::Tensor;

/// A model in the form in which it runs, which all callers share.
pub(crate) trait Engine: Any + Send + Sync {
    /// What it runs, in order.
    fn net(&self) -> &NetDef;

    /// Whether it only computes, on the CPU. Then a run can be dropped at any point, and so can an
    /// instance, and a failure follows from the inputs.
    fn is_pure(&self) -> bool;

    /// A new set of working buffers.
    fn instantiate(self: Arc<Self>) -> Result<Box<dyn Instance>>;
}

/// One caller's working buffers.
pub(crate) trait Instance: Send + Sync {
    /// The blob to write an input into for the next run, if there is such an input.
    fn feed(&mut self, name: &str) -> Option<BlobHandle>;

    fn forget_inputs(&mut self);

    fn outputs(&self) -> &[BlobHandle];

    /// Checks the inputs that were fed and gets ready for them. Returns the context for the run.
    fn prepare(&mut self) -> Result<RunContext>;

    /// Runs, after [`prepare`](Self::prepare).
    fn run(&mut self, cx: &RunContext) -> Result<()>;

    /// The memory that its buffers take.
    fn held_bytes(&mut self) -> usize;
}

/// The memory of the tensor or the sequence of tensors in a blob.
pub(crate) fn held_bytes(blob: &Blob) -> usize {
    let sequence = blob.downcast_ref::<Vec<Tensor>>().into_iter().flatten();
    sequence.chain(blob.downcast_ref()).map(Tensor::capacity_bytes).sum()
}
