//! A model in the form in which it runs.

use std::collections::HashSet;

use anyhow::{Context, Result};
use doppio_ops::__private::can_copy;
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::{DType, Device, Tensor};
use doppio_workspace::Workspace;

use crate::caffe2::dataflow::Dataflow;
use crate::retarget::retarget;

/// A net, and how to give each caller its own blobs for it.
pub(crate) struct Program {
    pub(crate) net: NetDef,
    /// Holds what all callers share.
    pub(crate) weights: Workspace,
    /// What the model's outputs are called in `net`.
    pub(crate) outputs: Vec<String>,
    /// The blobs that each caller has for itself, even if `weights` has one of that name.
    pub(crate) private: Vec<String>,
    /// More of those, as (name, buffer). Names with one buffer are one blob.
    pub(crate) buffers: Vec<(String, String)>,
    /// The private blobs that a run may read without having written them. Each run starts them from
    /// their values in `weights`, so that none shows what another run left.
    pub(crate) resets: Vec<String>,
    pub(crate) preparations: Vec<Preparation>,
}

/// Operators that bring an optional input into the form in which the net reads it.
pub(crate) struct Preparation {
    pub(crate) input: String,
    pub(crate) ops: Vec<OperatorDef>,
    /// Whether the weights hold their results for the input's default.
    pub(crate) is_done_for_default: bool,
}

impl Program {
    /// Runs `net` as it is written.
    pub(crate) fn as_written(net: NetDef, outputs: &[String], weights: &Workspace) -> Self {
        let flow = Dataflow::of(&net, outputs);
        let is_state = |name: &str| {
            let Some(blob) = weights.find_blob(name) else { return false };
            let cannot_reset = flow.maybe_unwritten.contains(name) && !can_copy(&blob.read());
            flow.read_first.contains(name) || cannot_reset
        };
        let owned = |names: &HashSet<&str>| {
            names.iter().filter(|name| !is_state(name)).map(|&name| name.to_owned()).collect()
        };
        Self {
            weights: weights.clone(),
            outputs: outputs.to_vec(),
            private: owned(&flow.written),
            buffers: Vec::new(),
            resets: owned(&flow.maybe_unwritten),
            preparations: Vec::new(),
            net,
        }
    }

    /// Has it run on `device`, and puts the numbers that it reads there. A parent workspace keeps
    /// its own where they are.
    pub(crate) fn move_to(&mut self, device: Device) -> Result<()> {
        retarget(&mut self.net, device);
        for name in self.net.all_ops().flat_map(|op| &op.input) {
            let Some(blob) = self.weights.find_blob(name) else { continue };
            let moved = match blob.read().downcast_ref::<Tensor>() {
                Some(weight) if weight.device() != device && weight.dtype() != DType::String => {
                    weight.to_device(device).with_context(|| format!("weight `{name}`"))?
                }
                _ => continue,
            };
            self.weights.create_local_blob(name).write().set(moved);
        }
        Ok(())
    }
}
