//! Replacing each match of a pattern with one node.

use anyhow::Result;

use crate::pattern::{Match, Pattern};
use crate::{Graph, NewNode, ValueId};

/// Offers each match of `pattern`, in any block, to `replacement`, and puts the node that it
/// returns in the place of the matched ones. `None` leaves the match as it is.
///
/// Nodes are visited in the order in which they run, so a replacement can be part of a later match,
/// and one sweep collapses a chain. `replacement` may add constants, and nodes before the root.
pub fn rewrite(
    graph: &mut Graph,
    pattern: &Pattern,
    mut replacement: impl FnMut(&mut Graph, &Match) -> Result<Option<NewNode>>,
) -> Result<()> {
    for root in graph.all_nodes() {
        for found in pattern.matches(graph, root) {
            if let Some(node) = replacement(graph, &found)? {
                graph.replace(root, node);
                remove_unused(graph, &found);
                break;
            }
        }
    }
    Ok(())
}

/// Removes the matched nodes that the replacement does not read.
fn remove_unused(graph: &mut Graph, found: &Match) {
    for &node in &found.nodes[1..] {
        let is_unused = |&output: &ValueId| graph[output].uses.is_empty();
        if graph.contains(node) && graph[node].outputs.iter().all(is_unused) {
            graph.remove(node);
        }
    }
}
