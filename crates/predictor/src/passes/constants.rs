//! Computes, once, the values that no input can change.
//!
//! Those are the results of pure nodes whose inputs are all constant, and the short integer vectors
//! whose elements the facts already tell, such as the part of a shape that a weight fixes.

use std::collections::BTreeSet;

use anyhow::Result;
use doppio_blob::Blob;
use doppio_graph::{Graph, NodeId, ValueId};
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Tensor};

use crate::caffe2::evaluate::evaluate;

pub(super) fn fold(graph: &mut Graph) -> Result<()> {
    for node in graph.all_nodes() {
        graph.infer_node(node);
        if !graph[node].op.is_pure() {
            continue;
        }
        let results = if graph[node].inputs.iter().all(|&input| graph.is_constant(input)) {
            match run(graph, node) {
                Ok(results) => Some(results),
                Err(error) if graph[node].block == Graph::ROOT => return Err(error),
                // A run may never get there.
                Err(_) => None,
            }
        } else {
            let known = |&output: &ValueId| tensor_from(&graph[output].fact).map(Blob::from);
            graph[node].outputs.iter().map(known).collect::<Option<Vec<_>>>()
        };
        if let Some(results) = results.filter(|results| !results.is_empty()) {
            for (output, result) in graph[node].outputs.clone().into_iter().zip(results) {
                let constant = graph.add_constant(&graph[output].name.clone(), result);
                graph.replace_uses(output, constant);
            }
            graph.remove(node);
        }
    }
    Ok(())
}

fn run(graph: &mut Graph, node: NodeId) -> Result<Vec<Blob>> {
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

/// The tensor that a fact describes in full.
fn tensor_from(fact: &Fact) -> Option<Tensor> {
    let numbers = fact.numbers()?;
    let shape = fact.shape()?;
    match fact.dtype? {
        DType::I64 => Tensor::from_slice(&shape, &numbers).ok(),
        DType::I32 => {
            let narrow = numbers.iter().map(|&number| i32::try_from(number).ok());
            Tensor::from_slice(&shape, &narrow.collect::<Option<Vec<_>>>()?).ok()
        }
        _ => None,
    }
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
