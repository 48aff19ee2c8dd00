//! What runs an optimised model: a net of Caffe2's operators, or a [plan](crate::plan).

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
use doppio_blob::BlobHandle;
use doppio_net::RunContext;
use doppio_proto::NetDef;

/// Adds the caller's cancellation token and observers to the context of a run.
pub(crate) type Configure<'a> = &'a mut dyn FnMut(RunContext) -> RunContext;

/// A model in the form in which it runs, which all callers share.
pub(crate) trait Engine: Any + Send + Sync {
    /// What it runs, in order.
    fn net(&self) -> &NetDef;

    /// A new set of working buffers.
    fn instantiate(self: Arc<Self>) -> Result<Box<dyn Instance>>;
}

/// One caller's working buffers.
pub(crate) trait Instance: Send + Sync {
    /// The blob to write an input into for the next run, if there is such an input.
    fn feed(&mut self, name: &str) -> Option<BlobHandle>;

    fn forget_inputs(&mut self);

    fn outputs(&self) -> &[BlobHandle];

    /// Runs on the inputs that were fed, and forgets them.
    fn run(&mut self, configure: Configure) -> Result<()>;
}
