//! Replaces an activation that is spelled out as arithmetic with the one function that computes it.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_graph::pattern::{Match, Pattern, any, call, constant};
use doppio_graph::{Graph, NewNode, rewrite};
use doppio_signatures::elementwise::{HardSwish, Unary};

use super::parts::{broadcasts_as_numpy, scalar};

/// The coefficients of the cubic in the approximation of GELU.
const GELU_LINEAR: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f32 = 0.044_715;

pub(super) fn fuse(graph: &mut Graph) -> Result<()> {
    let x = &any();
    let swish = x * call("Sigmoid", [x]);
    replace(graph, &swish, x, "Swish", &FuncConfig::new())?;

    let gelu = |sigmoid| product(x, &(sigmoid + 1.0), &0.5.into());
    let exact = gelu(call("Erf", [(x / SQRT_2) | (x * FRAC_1_SQRT_2)]));
    replace(graph, &exact, x, "Gelu", &FuncConfig::new())?;

    let factor = &Pattern::from(GELU_CUBIC);
    let cube = call("PowScalar", [x]) | (x * x * x);
    let expanded = (x + ((cube * factor) | (x * factor * x * x))) * GELU_LINEAR;
    let nested = product(x, &GELU_LINEAR.into(), &(product(x, x, factor) + 1.0));
    let fast = gelu(call("Tanh", [expanded | nested]));
    replace(graph, &fast, x, "Gelu", &FuncConfig::new().with("fast_gelu", true)?)
}

/// The activations that only the CPU has a function for.
pub(super) fn fuse_gates(graph: &mut Graph) -> Result<()> {
    let x = &any();
    let ramp = &call("Clip", [x + 3.0]);
    let spelled = (x * ramp / 6.0) | (x * (ramp / 6.0)) | product(x, ramp, &(1.0 / 6.0).into());
    replace(
        graph,
        &(spelled | (x * call("HardSigmoid", [x]))),
        x,
        "HardSwish",
        &FuncConfig::new(),
    )?;

    let number = &constant();
    let hard_swish = &call("HardSwish", [x]);
    let scaled = &(hard_swish * number);
    let adjusted = &(scaled | (hard_swish + number));
    rewrite(graph, adjusted, |graph, found| {
        let number = scalar(graph, found[number]).filter(|_| keeps_shape(graph, found, x));
        let keys = found.node(graph, hard_swish).op.signature();
        let (Some(number), Some(&HardSwish { scale, shift })) = (number, keys) else {
            return Ok(None);
        };
        let [scale, shift] = match found.get(scaled) {
            Some(_) => [scale * number, shift * number],
            None => [scale, shift + number],
        };
        let config = FuncConfig::new().with("scale", scale)?.with("shift", shift)?;
        NewNode::call("HardSwish", config, [found[x]]).map(Some)
    })?;

    let gate = &any();
    rewrite(graph, &(call("Swish", [gate]) * x), |graph, found| {
        let gated = || NewNode::call("SwiGlu", FuncConfig::new(), [found[gate], found[x]]);
        let is_private = graph[found.root()].inputs.iter().any(|&input| input != found[x]);
        (is_private && broadcasts_as_numpy(graph, found)).then(gated).transpose()
    })
}

/// The product of three factors, in any order.
fn product(a: &Pattern, b: &Pattern, c: &Pattern) -> Pattern {
    (a * b * c) | (a * c * b) | (b * c * a)
}

fn replace(
    graph: &mut Graph,
    formula: &Pattern,
    x: &Pattern,
    function: &str,
    config: &FuncConfig,
) -> Result<()> {
    rewrite(graph, formula, |graph, found| {
        let mut steps = found.nodes().iter().filter_map(|&node| graph[node].op.signature());
        let is_formula = steps.all(has_usual_keys) && keeps_shape(graph, found, x);
        is_formula.then(|| NewNode::call(function, config.clone(), [found[x]])).transpose()
    })
}

/// A pattern names only functions. These are the keys that they have in every formula here.
fn has_usual_keys(step: &Unary) -> bool {
    match *step {
        Unary::Pow { exponent } => exponent == 3.0,
        Unary::Clip { min, max } => [min, max] == [0.0, 6.0],
        Unary::HardSigmoid { alpha, beta } => (6.0 * alpha - 1.0).abs() < 1e-6 && beta == 0.5,
        _ => true,
    }
}

/// A number with more dimensions than `x` would add some to the result.
fn keeps_shape(graph: &Graph, found: &Match, x: &Pattern) -> bool {
    graph[graph[found.root()].outputs[0]].fact.has_shape_of(&graph[found[x]].fact)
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
