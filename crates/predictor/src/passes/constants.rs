//! Computes, once, the values that no input can change.
//!
//! Those are the results of pure nodes whose inputs are all constant, and the short integer vectors
//! whose elements the facts already tell, such as the part of a shape that a weight fixes.

use std::collections::BTreeSet;

use anyhow::Result;
use doppio_blob::Blob;
use doppio_graph::{Graph, NodeId, ValueId};

use super::Evaluate;
use super::huge_pages::Gatherer;

pub(super) fn fold(graph: &mut Graph, evaluate: Evaluate) -> Result<()> {
    let mut packed = Gatherer::default();
    for node in graph.all_nodes() {
        graph.infer_node(node);
        if !graph[node].op.is_pure() {
            continue;
        }
        let results = if graph[node].inputs.iter().all(|&input| graph.is_constant(input)) {
            match run(graph, node, evaluate) {
                Ok(results) => Some(results),
                Err(error) if graph[node].block == Graph::ROOT => return Err(error),
                // A run may never get there.
                Err(_) => None,
            }
        } else {
            let known = |&output: &ValueId| graph[output].fact.to_tensor().map(Blob::from);
            graph[node].outputs.iter().map(known).collect::<Option<Vec<_>>>()
        };
        if let Some(results) = results.filter(|results| !results.is_empty()) {
            for (output, result) in graph[node].outputs.clone().into_iter().zip(results) {
                let constant = graph.add_constant(&graph[output].name.clone(), result);
                graph.replace_uses(output, constant);
                if graph[node].op.properties().packs && output == graph[node].outputs[0] {
                    packed.add(graph, constant)?;
                }
            }
            graph.remove(node);
        }
    }
    packed.gather(graph)
}

fn run(graph: &mut Graph, node: NodeId, evaluate: Evaluate) -> Result<Vec<Blob>> {
    let exchange = |graph: &mut Graph, inputs: &mut [(ValueId, Blob)]| {
        for (value, blob) in inputs {
            std::mem::swap(blob, graph.constant_mut(*value).expect("the inputs are constant"));
        }
    };
    let distinct = BTreeSet::from_iter(graph[node].inputs.iter().copied());
    let mut inputs = Vec::from_iter(distinct.into_iter().map(|value| (value, Blob::default())));
    exchange(graph, &mut inputs);
    let results = evaluate(graph, node, &mut inputs);
    exchange(graph, &mut inputs);
    results
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn work_on_weights_is_done_at_load() {
        let mut model = Model::new(&[2, 3]);
        let weight = model.weight(&[3, 2]);
        let bias = model.weight(&[2]);
        model.op("Transpose", [&*weight], "transposed");
        model.op("Tanh", ["transposed"], "transposed");
        model.op("FC", ["x", "transposed", &bias], "y");
        assert_eq!(model.optimized_types(&["y"]), ["FC"]);
    }

    #[test]
    fn arithmetic_on_a_size_that_a_weight_fixes_is_done_at_load() {
        let mut model = Model::new(&[2, 3]);
        model.dense("x", "y", [2, 3]);
        model.op("Shape", ["y"], "shape");
        let last = model.op("GivenTensorInt64Fill", [], "last");
        last.set_arg("shape", [1]);
        last.set_arg("values", [-1]);
        model.op("Gather", ["shape", "last"], "width");
        model.op("Cast", ["width"], "width").set_arg("to", "FLOAT");
        model.op("Div", ["y", "width"], "y");
        assert_eq!(model.optimized_types(&["y"]), ["FC", "Div"]);
    }
}
