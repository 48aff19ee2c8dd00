//! Repeating a run on a GPU with one launch, for as long as the inputs keep their shapes.
//!
//! The first run with some shapes is an ordinary one, which sizes the buffers and lets libraries
//! choose their algorithms. The second is recorded, and later ones replay that. A recording reads
//! and writes fixed memory, so it serves only while the inputs and outputs are in the same buffers.

use std::thread::{self, ThreadId};

use anyhow::Result;
use doppio_blob::Blob;
use doppio_net::RunContext;
use doppio_tensor::__private::{Memory, Recording, TensorInternals, record};
use doppio_tensor::{DType, Device, Shape, Tensor};

/// A tensor in a device's memory, but for its elements.
#[derive(PartialEq)]
pub(crate) struct Site {
    address: u64,
    dtype: DType,
    shape: Shape,
}

impl Site {
    /// A value on the host has none, and nor has a tensor with sequence offsets.
    pub(crate) fn of(blob: &Blob) -> Option<Self> {
        let tensor = blob.downcast_ref::<Tensor>().filter(|tensor| tensor.layout_id().is_some())?;
        let Memory::Device(buffer) = tensor.memory()? else { return None };
        Some(Self {
            address: buffer.address(),
            dtype: tensor.dtype(),
            shape: tensor.shape().into(),
        })
    }
}

/// What can be run, and perhaps recorded.
pub(crate) trait Replayable {
    /// Where the inputs are, if all are on the device.
    fn input_sites(&self) -> Option<Vec<Site>>;

    fn output_sites(&self) -> Vec<Option<Site>>;

    /// Runs, and says whether all that the host did follows from the inputs' shapes. It need not
    /// report reading from the device, which a recording notices.
    fn run(&mut self, cx: &RunContext) -> Result<bool>;
}

/// How far the latest runs, which had the same inputs' sites, have come.
#[derive(Default)]
pub(crate) struct Replay(Option<(Vec<Site>, Stage)>);

enum Stage {
    /// Each thread starts the libraries for itself, which is not to happen in a recording.
    Warm(ThreadId),
    Recorded {
        recording: Box<dyn Recording>,
        outputs: Vec<Option<Site>>,
    },
    /// The host takes part.
    Unsuited,
}

impl Replay {
    pub(crate) fn run(
        &mut self,
        device: Device,
        work: &mut impl Replayable,
        cx: &RunContext,
    ) -> Result<()> {
        cx.cancel_token().check()?;
        let latest = self.0.take();
        // Observers are told of each step.
        let Some(inputs) = work.input_sites().filter(|_| cx.observers().next().is_none()) else {
            return work.run(cx).map(drop);
        };
        let mut stage = latest.filter(|(sites, _)| *sites == inputs).map(|(_, stage)| stage);
        if let Some(Stage::Recorded { recording, outputs }) = &mut stage
            && !(*outputs == work.output_sites() && recording.replay()?)
        {
            stage = None;
        }
        let next = match stage {
            Some(Stage::Unsuited) => work.run(cx).map(|_| Stage::Unsuited)?,
            Some(Stage::Warm(warmed)) if warmed == thread::current().id() => {
                let mut suits = false;
                let recording = record(device, &mut || work.run(cx).map(|does| suits = does))?;
                match recording.filter(|_| suits) {
                    Some(recording) => Stage::Recorded { recording, outputs: work.output_sites() },
                    None => Stage::Unsuited,
                }
            }
            None | Some(Stage::Warm(_)) => match work.run(cx)? {
                true => Stage::Warm(thread::current().id()),
                false => Stage::Unsuited,
            },
            Some(replayed) => replayed,
        };
        self.0 = Some((inputs, next));
        Ok(())
    }
}
