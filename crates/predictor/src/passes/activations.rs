//! Replaces an activation that is spelled out as arithmetic with the one function that computes it.

use std::f32::consts::SQRT_2;

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_graph::pattern::{Pattern, any, call};
use doppio_graph::{Graph, NewNode, rewrite};

pub(super) fn fuse(graph: &mut Graph) -> Result<()> {
    let x = &any();
    let swish = x * call("Sigmoid", [x]);
    let gate = call("Erf", [x / SQRT_2]) + 1.0;
    let gelu = (x * &gate * 0.5) | (x * 0.5 * &gate);
    replace(graph, &swish, "Swish", x)?;
    replace(graph, &gelu, "Gelu", x)
}

fn replace(graph: &mut Graph, formula: &Pattern, function: &str, x: &Pattern) -> Result<()> {
    rewrite(graph, formula, |graph, found| {
        // A number with more dimensions than `x` would add some to the result.
        let keeps_shape = graph[found[formula]].fact.has_shape_of(&graph[found[x]].fact);
        keeps_shape.then(|| NewNode::call(function, FuncConfig::new(), [found[x]])).transpose()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Model;

    #[test]
    fn a_gated_value_is_swish_unless_the_gate_is_read_elsewhere() {
        let mut model = Model::new(&[2, 3]);
        model.op("Sigmoid", ["x"], "gate");
        model.op("Mul", ["gate", "x"], "y");
        assert_eq!(model.optimized_types(&["y"]), ["Swish"]);
        assert_eq!(model.optimized_types(&["y", "gate"]), ["Sigmoid", "Mul"]);
    }

    #[test]
    fn only_the_right_numbers_in_the_right_shape_are_gelu() {
        let cases: [(f32, &[usize], bool); 3] =
            [(0.5, &[], true), (0.6, &[], false), (0.5, &[1, 1, 1], false)];
        for (half, shape, is_gelu) in cases {
            let mut model = Model::new(&[2, 3]);
            model.op("ConstantFill", [], "root").set_arg("value", SQRT_2);
            model.op("ConstantFill", [], "one").set_arg("value", 1.0);
            let fill = model.op("ConstantFill", [], "half");
            fill.set_arg("value", half);
            fill.set_arg("shape", shape);
            model.op("Div", ["x", "root"], "y");
            model.op("Erf", ["y"], "y");
            model.op("Add", ["one", "y"], "y");
            model.op("Mul", ["x", "y"], "y");
            model.op("Mul", ["y", "half"], "z");
            assert_eq!(model.optimized_types(&["z"]) == ["Gelu"], is_gelu);
        }
    }
}
