//! Lets values whose lifetimes do not overlap share a blob, and so its memory.
//!
//! A blob keeps the largest capacity that it ever needed, so one plan serves every input shape.

use std::collections::HashMap;

use doppio_net::find_operator;
use doppio_proto::OperatorDef;

use crate::graph::{Graph, is_pointwise, is_pure};

/// Returns (name, buffer) for each value that a pure operator writes.
pub(super) fn share(graph: &Graph) -> Vec<(String, String)> {
    let mut last_use = HashMap::new();
    for (position, op) in graph.ops.iter().enumerate() {
        last_use.extend(op.input.iter().chain(&op.output).map(|name| (name, position)));
    }
    last_use.extend(graph.outputs.iter().map(|name| (name, usize::MAX)));

    let (mut plan, mut live) = (Vec::new(), HashMap::new());
    // Most recently freed first, as that is likeliest to be in cache; by kind of value.
    let mut free = HashMap::<bool, Vec<usize>>::new();
    for (position, op) in graph.ops.iter().enumerate() {
        for output in op.output.iter().filter(|_| is_pure(op)) {
            if live.contains_key(output) {
                continue;
            }
            let overwritten = overwritable(op)
                .filter(|&name| output == &op.output[0] && last_use[name] == position);
            let quantized = is_quantized(op);
            let buffer = match overwritten.and_then(|input| live.remove(input)) {
                Some((buffer, _)) => buffer,
                None => free.entry(quantized).or_default().pop().unwrap_or(plan.len()),
            };
            live.insert(output, (buffer, quantized));
            plan.push((output.clone(), buffer.to_string()));
        }
        for name in op.output.iter().chain(&op.input).filter(|&name| last_use[name] == position) {
            if let Some((buffer, quantized)) = live.remove(name) {
                free.entry(quantized).or_default().push(buffer);
            }
        }
    }
    plan
}

/// The input that the first output may replace, whatever the shapes turn out to be.
fn overwritable(op: &OperatorDef) -> Option<&String> {
    let candidate = match op.r#type() {
        _ if is_pointwise(op) => Some(0),
        "AffineChannel" | "ExpandDims" | "Flatten" | "FlattenToVec" | "PRelu" | "Reshape"
        | "Squeeze" | "Sum" => Some(0),
        "PackedConv" => Some(3),
        _ => None,
    };
    let supported = |&input: &usize| {
        find_operator(op.r#type()).is_ok_and(|schema| schema.works_in_place(input, 0))
    };
    let input = candidate.filter(supported).and_then(|input| op.input.get(input));
    input.filter(|&name| op.input.iter().filter(|&other| other == name).count() == 1)
}

/// A blob that alternated between plain and quantized tensors would lose its memory each time.
fn is_quantized(op: &OperatorDef) -> bool {
    op.r#type().starts_with("Int8") && op.r#type() != "Int8Dequantize"
}

#[cfg(test)]
mod tests {
    use super::super::testing::Model;

    #[test]
    fn a_chain_of_activations_uses_one_buffer() {
        let mut model = Model::new(&[8]);
        model.op("Relu", ["x"], "0");
        for step in 1..50 {
            model.op("Relu", [&*(step - 1).to_string()], &step.to_string());
        }
        assert_eq!(model.buffer_count(&["49"]), 1);
    }

    #[test]
    fn a_value_that_is_read_later_is_not_overwritten() {
        let mut model = Model::new(&[2, 3]);
        model.op("Tanh", ["x"], "early");
        model.op("Exp", ["early"], "y");
        for _ in 0..5 {
            model.op("Softmax", ["y"], "y");
        }
        model.op("Mul", ["y", "early"], "y");
        assert_eq!(model.buffer_count(&["y"]), 3);
    }
}
