//! Moving the constants out of a graph, for the program that is made from it.

use doppio_blob::Blob;
use doppio_graph::{Graph, ValueId};

/// Every constant, and its contents. The graph keeps its structure and its facts.
pub(crate) fn take_constants(graph: &mut Graph) -> (Vec<ValueId>, Vec<Blob>) {
    let values = Vec::from_iter(graph.all_values());
    let take = |value| Some((value, std::mem::take(graph.constant_mut(value)?)));
    values.into_iter().filter_map(take).unzip()
}
