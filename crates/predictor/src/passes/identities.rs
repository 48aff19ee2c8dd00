//! Removes operators that, at inference, hand their input on unchanged.

use std::collections::HashMap;

use doppio_proto::OperatorDef;

use crate::graph::{Graph, arg, substitute};

pub(super) fn remove(graph: &mut Graph) {
    let (reads, mut sources) = (graph.read_counts(), HashMap::new());
    graph.ops.retain_mut(|op| {
        substitute(&mut op.input, &sources);
        let removable =
            is_identity(op) && op.output[1..].iter().all(|name| !reads.contains_key(name));
        if removable {
            sources.insert(op.output[0].clone(), op.input[0].clone());
        }
        !removable
    });
    substitute(&mut graph.outputs, &sources);
}

fn is_identity(op: &OperatorDef) -> bool {
    match op.r#type() {
        "Alias" | "AliasWithName" | "Copy" | "StopGradient" => true,
        "Dropout" => arg(op, "is_test") == Some(true),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::Model;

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
