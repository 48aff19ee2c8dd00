//! Where a back end learns how the parallel executor spreads its work.

use anyhow::Result;
use doppio_tensor::Device;

type Around = fn(&TaskInfo, &mut dyn FnMut() -> Result<()>) -> Result<()>;

/// Surrounds each chain of computing operators that a parallel net runs. Register one with
/// `inventory::submit!`.
///
/// A back end uses it to narrow its thread pool, or to pick a stream for the worker. When it
/// returns, the chain's results must be ready for any other thread.
#[derive(Debug)]
pub struct TaskHook(Around);

inventory::collect!(TaskHook);

impl TaskHook {
    /// A hook that calls its second argument once, to run the chain.
    pub const fn new(around: Around) -> Self {
        Self(around)
    }
}

/// A chain of operators that is about to run on this thread.
#[derive(Clone, Copy, Debug)]
pub struct TaskInfo {
    pub(super) device: Device,
}

impl TaskInfo {
    /// The device of all of its operators.
    pub fn device(&self) -> Device {
        self.device
    }

    pub(super) fn run(&self, chain: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.run_inside(0, chain)
    }

    fn run_inside(&self, hooks: usize, chain: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        match inventory::iter::<TaskHook>().nth(hooks) {
            Some(TaskHook(around)) => around(self, &mut || self.run_inside(hooks + 1, chain)),
            None => chain(),
        }
    }
}
