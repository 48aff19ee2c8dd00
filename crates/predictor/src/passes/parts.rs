//! What several passes ask about the parts of a match.

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_graph::pattern::Match;
use doppio_graph::{Graph, NewNode, Node, Op, ValueId};
use doppio_signatures::elementwise::{Binary, Broadcast};
use doppio_signatures::movement::Rearrange;
use doppio_tensor::Tensor;

/// The call of the function or routine `name` whose first output is `value`.
pub(super) fn made_by<'a>(graph: &'a Graph, value: ValueId, name: &str) -> Option<&'a Node> {
    let node = &graph[graph.producer(value)?];
    let is_call = matches!(node.op, Op::Function(_) | Op::Routine(_));
    (is_call && node.op.name() == name && node.outputs[0] == value).then_some(node)
}

/// What `value` is a transposition of, and the axes, if those are listed.
pub(super) fn permutation(graph: &Graph, value: ValueId) -> Option<(ValueId, &[usize])> {
    let node = &graph[graph.producer(value)?];
    match node.op.signature()? {
        Rearrange::Transpose(axes) if !axes.is_empty() => Some((node.inputs[0], axes)),
        _ => None,
    }
}

pub(super) fn transpose(x: ValueId, axes: &[usize]) -> Result<NewNode> {
    NewNode::call("Transpose", FuncConfig::new().with("axes", axes)?, [x])
}

/// The one element of a constant of `float32`.
pub(super) fn scalar(graph: &Graph, value: ValueId) -> Option<f32> {
    graph.tensor(value)?.item().ok()
}

/// The elements of a constant vector of `float32`.
pub(super) fn vector(graph: &Graph, value: ValueId) -> Option<&[f32]> {
    graph.tensor(value).filter(|tensor| tensor.rank() == 1)?.data().ok()
}

/// Adds a constant vector, which is named after the value that it belongs to.
pub(super) fn add_vector(
    graph: &mut Graph,
    of: ValueId,
    role: &str,
    values: &[f32],
) -> Result<ValueId> {
    let name = format!("{}/{role}", graph[of].name);
    Ok(graph.add_constant(&name, Tensor::from_slice(&[values.len()], values)?))
}

/// Whether all the arithmetic of a match aligns its operands at their last axes.
pub(super) fn broadcasts_as_numpy(graph: &Graph, found: &Match) -> bool {
    let mut arithmetic =
        found.nodes().iter().filter_map(|&node| graph[node].op.signature::<Binary>());
    arithmetic.all(|binary| binary.broadcast == Broadcast::NumPy)
}
