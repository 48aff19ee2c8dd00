//! Removes operators and weights that no output depends on.

use std::collections::HashSet;

use crate::graph::{Graph, is_pure};
use crate::interface::Interface;

pub(super) fn remove(graph: &mut Graph) {
    let mut needed: HashSet<_> = graph.outputs.iter().cloned().collect();
    graph.ops.reverse();
    graph.ops.retain(|op| {
        // An operator without outputs is there for its checks.
        let live = !is_pure(op)
            || op.output.is_empty()
            || op.output.iter().any(|name| needed.contains(name));
        if live {
            needed.extend(op.input.iter().cloned());
        }
        live
    });
    graph.ops.reverse();
}

pub(super) fn free_unused_weights(graph: &Graph, interface: &Interface) {
    let reads = graph.read_counts();
    for name in
        graph.constants.iter().chain(&interface.ignored).filter(|&name| !reads.contains_key(name))
    {
        graph.weights.remove_blob(name);
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::Model;

    #[test]
    fn only_what_an_output_needs_is_kept() {
        let mut model = Model::new(&[4]);
        model.op("Exp", ["x"], "unused");
        model.op("Tanh", ["unused"], "y");
        model.op("Sigmoid", ["x"], "y");
        assert_eq!(model.optimized_types(&["y"]), ["Sigmoid"]);
    }
}
