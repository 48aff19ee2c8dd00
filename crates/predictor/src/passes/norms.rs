//! Replaces a layer norm or an RMS norm that is spelled out as arithmetic with its one function.

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_graph::pattern::{Match, Pattern, any, call, constant};
use doppio_graph::{Graph, NewNode, Node, ValueId, rewrite};
use doppio_tensor::DType;

use super::parts::{broadcasts_as_numpy, scalar, vector};

pub(super) fn fuse(graph: &mut Graph) -> Result<()> {
    let x = &any();
    let [epsilon, scale, bias] = &[constant(), constant(), constant()];

    let centred = &(x - mean(x));
    rewrite(graph, &(over_rms(centred, epsilon) * scale + bias), |graph, found| {
        let inputs = [x, scale, bias].map(|part| found[part]);
        let Some(config) = config(graph, found, &inputs, found[epsilon])? else { return Ok(None) };
        let norm = NewNode::call("LayerNorm", config.with("elementwise_affine", true)?, inputs)?;
        Ok(Some(NewNode { unused_outputs: 2, ..norm }))
    })?;

    rewrite(graph, &(over_rms(x, epsilon) * scale), |graph, found| {
        let inputs = [x, scale].map(|part| found[part]);
        let config = config(graph, found, &inputs, found[epsilon])?;
        config.map(|config| NewNode::call("RmsNorm", config, inputs)).transpose()
    })
}

fn mean(x: &Pattern) -> Pattern {
    call("ReduceMean", [x])
}

/// `x` over the root of its mean square.
fn over_rms(x: &Pattern, epsilon: &Pattern) -> Pattern {
    let squares = call("PowScalar", [x]) | call("Sqr", [x]) | (x * x);
    let root = &call("Sqrt", [mean(&squares) + epsilon]);
    let inverse = call("Reciprocal", [root]) | (Pattern::from(1.0) / root);
    (x / root) | (x * inverse)
}

/// The keys of the norm, if the match works on each row of `inputs[0]` with a parameter for each column.
fn config(
    graph: &Graph,
    found: &Match,
    inputs: &[ValueId],
    epsilon: ValueId,
) -> Result<Option<FuncConfig>> {
    let x = &graph[inputs[0]].fact;
    let Some(dims @ [.., columns]) = x.ranked() else { return Ok(None) };
    let fits_row = |&parameter: &ValueId| {
        vector(graph, parameter).is_some_and(|values| columns.number() == Some(values.len() as i64))
    };
    // A number with more dimensions than `x` would add some to the result.
    let keeps_rank = graph[graph[found.root()].outputs[0]].fact.rank() == x.rank();
    let is_norm = x.dtype == Some(DType::F32)
        && keeps_rank
        && inputs[1..].iter().all(fits_row)
        && broadcasts_as_numpy(graph, found)
        && found.nodes().iter().all(|&node| has_keys_of_norm(&graph[node], dims.len()));
    let epsilon = scalar(graph, epsilon).filter(|&epsilon| is_norm && epsilon > 0.0);
    epsilon.map(|epsilon| FuncConfig::new().with("axis", -1)?.with("epsilon", epsilon)).transpose()
}

/// Means must be over the last axis alone, and powers must be squares.
fn has_keys_of_norm(node: &Node, rank: usize) -> bool {
    let Some(call) = node.call() else { return false };
    let keys = call.config();
    match call.name() {
        "PowScalar" => keys.get::<f32>("exponent").is_ok_and(|exponent| exponent == 2.0),
        "ReduceMean" => {
            let is_last = |axes: Vec<i64>| axes == [-1] || axes == [rank as i64 - 1];
            keys.get("axes").is_ok_and(is_last)
                && keys.get_or("keepdims", true).is_ok_and(|keeps| keeps)
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    /// The last layer tells the passes how many columns there are.
    fn rows() -> Model {
        let mut model = Model::new(&[4, 3]);
        model.dense("x", "rows", [4, 3]);
        model
    }

    fn divide_by_root(model: &mut Model, x: &str, axis: i64) {
        model.op("ConstantFill", [], "epsilon").set_arg("value", 0.5);
        model.op("Sqr", [x], "y");
        model.op("ReduceMean", ["y"], "y").set_arg("axes", [axis]);
        model.op("Add", ["y", "epsilon"], "y");
        model.op("Sqrt", ["y"], "y");
        model.op("Div", [x, "y"], "normal");
        let scale = model.constant(&[4]);
        model.op("Mul", [&scale, "normal"], "y");
    }

    #[test]
    fn only_the_mean_square_of_a_row_is_an_rms_norm() {
        for (axis, is_norm) in [(1, true), (0, false)] {
            let mut model = rows();
            divide_by_root(&mut model, "rows", axis);
            assert_eq!(model.optimized_types(&["y"]) == ["FC", "RmsNorm"], is_norm);
        }
    }

    #[test]
    fn centring_and_a_bias_make_it_a_layer_norm() {
        let mut model = rows();
        model.op("ReduceMean", ["rows"], "mean").set_arg("axes", [1]);
        model.op("Sub", ["rows", "mean"], "centred");
        divide_by_root(&mut model, "centred", 1);
        let bias = model.constant(&[4]);
        model.op("Add", ["y", &bias], "y");
        assert_eq!(model.optimized_types(&["y"]), ["FC", "LayerNorm"]);
    }
}
