//! The optimiser: a fixed list of passes, none of which needs to know the inputs' shapes.

mod affine;
mod buffers;
mod concat;
mod constants;
mod dead;
mod epilogue;
mod extent;
mod identities;
mod layout;
mod pack;
#[cfg(test)]
mod testing;

use std::collections::HashSet;

use anyhow::Result;
use doppio_net::find_operator;
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::Device;
use doppio_workspace::Workspace;

use crate::graph::Graph;
use crate::interface::Interface;

/// A net that is ready to be created.
pub(crate) struct Program {
    pub(crate) net: NetDef,
    /// What the model's outputs are called in `net`.
    pub(crate) outputs: Vec<String>,
    /// Names that share memory, as (name, buffer).
    pub(crate) buffers: Vec<(String, String)>,
}

impl Program {
    pub(crate) fn unchanged(net: NetDef, interface: &Interface) -> Self {
        Self { net, outputs: interface.outputs.clone(), buffers: Vec::new() }
    }
}

/// Passes rename blobs, which nested nets, state that outlives a run and operators that insist on
/// working in place would all notice.
pub(crate) fn can_optimize(net: &NetDef, interface: &Interface) -> bool {
    let state: HashSet<_> = interface.weights.iter().chain(&interface.optional).collect();
    net.op.iter().all(|op| {
        let nests = op.arg.iter().any(|argument| argument.n.is_some() || !argument.nets.is_empty());
        !nests && !op.output.iter().any(|name| state.contains(name)) && !needs_its_names(op)
    })
}

fn needs_its_names(op: &OperatorDef) -> bool {
    // These store blobs under their names.
    matches!(op.r#type(), "Save" | "Load" | "Checkpoint")
        || find_operator(op.r#type()).is_ok_and(|schema| {
            (0..op.input.len()).any(|input| {
                (0..op.output.len()).any(|output| schema.requires_in_place(input, output))
            })
        })
}

pub(crate) fn optimize(
    mut net: NetDef,
    interface: &Interface,
    weights: &Workspace,
    device: Device,
) -> Result<Program> {
    let graph = &mut Graph::new(std::mem::take(&mut net.op), interface, weights);
    identities::remove(graph);
    dead::remove(graph);
    constants::fold(graph)?;
    affine::fold(graph)?;
    if device.is_host() {
        layout::prefer_channels_last(graph);
        pack::pack_filters(graph)?;
        epilogue::fuse(graph)?;
        concat::write_in_place(graph);
        dead::remove(graph);
        constants::fold(graph)?;
    }
    dead::free_unused_weights(graph, interface);
    let buffers = if device.is_host() { buffers::share(graph) } else { Vec::new() };
    net.op = std::mem::take(&mut graph.ops);
    Ok(Program { net, outputs: std::mem::take(&mut graph.outputs), buffers })
}
