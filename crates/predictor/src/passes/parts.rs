//! What several passes ask about the parts of a match.

use anyhow::Result;
use doppio_graph::pattern::Match;
use doppio_graph::{Graph, ValueId};
use doppio_signatures::elementwise::{Binary, Broadcast};
use doppio_tensor::Tensor;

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
