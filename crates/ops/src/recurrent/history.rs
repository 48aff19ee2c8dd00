//! What the steps of a run computed, and the operator that shows it.

use std::sync::Arc;

use anyhow::{Context, Result};
use doppio_blob::{Blob, BlobHandle};
use doppio_net::{ControlOperator, OpContext, RunContext};
use doppio_tensor::{ByteString, Device, Tensor};

use super::rows;
use super::step::Link;

/// The blobs of each step. They outlive the run, so that the next one reuses their memory.
#[derive(Default)]
pub(super) struct History {
    pub(super) layout: Arc<Layout>,
    /// How many steps the latest run finished.
    pub(super) steps: usize,
    /// For each step, one for each of the layout's names.
    pub(super) blobs: Vec<Blob>,
}

/// Where a step's blobs are found. It is the same in every run of an operator.
#[derive(Default)]
pub(super) struct Layout {
    /// Those that the history holds.
    pub(super) names: Vec<String>,
    /// Those that are rows of a state or a sequence.
    pub(super) links: Vec<Link>,
    pub(super) timestep: String,
}

impl History {
    /// Does `work` while each of the `places` holds this step's blob of that number.
    pub(super) fn lend(
        &mut self,
        step: usize,
        places: &[(usize, BlobHandle)],
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let count = self.layout.names.len();
        if self.blobs.len() < (step + 1) * count {
            self.blobs.resize_with((step + 1) * count, Blob::default);
        }
        let blobs = &mut self.blobs[step * count..];
        let mut swap = || {
            for (index, place) in places {
                std::mem::swap(&mut *place.write(), &mut blobs[*index]);
            }
        };
        swap();
        let outcome = work();
        swap();
        outcome.with_context(|| format!("step {step}"))
    }

    /// A copy of each tensor of a step, by name.
    fn tensors(&self, step: usize) -> Result<Vec<(&str, Tensor)>> {
        let Layout { names, links, timestep } = &*self.layout;
        let mut tensors = vec![(timestep.as_str(), Tensor::from_slice(&[1], &[step as i32])?)];
        for Link { def, external, .. } in links {
            let mut part = Tensor::default();
            let whole = external.read();
            rows::extract(whole.tensor()?, step + def.offset, def.window, Device::Cpu, &mut part)?;
            tensors.push((&def.internal, part));
        }
        for (name, blob) in names.iter().zip(&self.blobs[step * names.len()..]) {
            if let Some(tensor) = blob.downcast_ref::<Tensor>() {
                tensors.push((name, tensor.to_device(Device::Cpu)?));
            }
        }
        Ok(tensors)
    }
}

pub(super) struct BlobFetcher {
    prefix: String,
    history: BlobHandle,
    names: BlobHandle,
}

impl BlobFetcher {
    pub(super) fn new(cx: &OpContext) -> Result<Self> {
        Ok(Self {
            prefix: cx.arg_or("prefix", "rnn".to_owned())?,
            history: cx.inputs()[0].clone(),
            names: cx.outputs()[0].clone(),
        })
    }
}

impl ControlOperator for BlobFetcher {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        self.history.read().get::<History>()?;
        let mut names = Vec::new();
        self.history.with_taken(|history: &mut History| -> Result<()> {
            for step in 0..history.steps {
                for (name, tensor) in history.tensors(step)? {
                    let name = format!("{}_{name}{step}", self.prefix);
                    cx.workspace().feed(&name, tensor);
                    names.push(ByteString::from(name.as_str()));
                }
            }
            Ok(())
        })?;
        self.names.write().tensor_mut().assign(&[names.len()], &names)
    }
}
