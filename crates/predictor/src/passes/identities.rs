//! Removes nodes that, at inference, hand their input on unchanged.

use anyhow::Result;
use doppio_graph::Graph;

pub(super) fn remove(graph: &mut Graph) -> Result<()> {
    for node in graph.all_nodes() {
        if graph[node].op.properties().identity && graph.only_first_output_is_used(node) {
            graph.replace_uses(graph[node].outputs[0], graph[node].inputs[0]);
            graph.remove(node);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn copies_vanish_even_around_an_overwritten_blob() {
        let mut model = Model::new(&[2, 3]);
        model.op("Copy", ["x"], "kept");
        model.op("Negative", ["x"], "x");
        model.op("Dropout", ["x"], "x").set_arg("is_test", 1);
        model.op("Sub", ["kept", "x"], "y");
        assert_eq!(model.optimized_types(&["y", "kept"]), ["Negative", "Sub"]);
    }
}
