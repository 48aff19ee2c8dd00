//! Running one node ahead of time.

use std::collections::HashMap;

use anyhow::Result;
use doppio_blob::Blob;
use doppio_graph::{Graph, NodeId, ValueId};
use doppio_net::WorkspaceExt;
use doppio_workspace::Workspace;

use super::operator::to_def;
use crate::names::Names;

/// Runs a function or an opaque node on the CPU, and returns its outputs.
///
/// `inputs` has the contents of each value that the node reads, once. They are lent, not copied.
pub(crate) fn evaluate(
    graph: &Graph,
    node: NodeId,
    inputs: &mut [(ValueId, Blob)],
) -> Result<Vec<Blob>> {
    let node = &graph[node];
    let scratch = Workspace::new();
    let mut names = Names::default();
    let values = inputs.iter().map(|(value, _)| value).chain(&node.outputs);
    let blobs: HashMap<_, _> =
        values.map(|&value| (value, names.fresh(&graph[value].name))).collect();
    let names_of = |values: &[ValueId]| values.iter().map(|value| blobs[value].clone()).collect();
    let mut def =
        to_def(node, names_of(&node.inputs), names_of(&node.outputs), || names.fresh("unused"));
    def.device_option = None;

    let exchange = |(value, blob): &mut (ValueId, Blob)| {
        std::mem::swap(blob, &mut *scratch.create_blob(&blobs[value]).write());
    };
    inputs.iter_mut().for_each(exchange);
    let outcome = scratch.run_operator_once(&def);
    inputs.iter_mut().for_each(exchange);
    outcome?;
    let take = |output| std::mem::take(&mut *scratch.create_blob(&blobs[output]).write());
    Ok(node.outputs.iter().map(take).collect())
}
