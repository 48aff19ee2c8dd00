//! What a predict net takes and gives, which its definition states only loosely.

use std::collections::{HashMap, HashSet};

use doppio_net::find_operator;
use doppio_proto::{NetDef, OperatorDef};

use crate::caffe2::control::Control;
use crate::caffe2::dataflow::Dataflow;
use crate::interface::Interface;

impl Interface {
    /// `inherited` says whether a blob that `init` does not write exists anyway.
    pub(crate) fn of(init: &NetDef, predict: &NetDef, inherited: impl Fn(&str) -> bool) -> Self {
        let made =
            init.op.iter().flat_map(|op| op.output.iter().map(move |name| (name.as_str(), op)));
        let fills: HashMap<_, _> = made.collect();
        let outputs = outputs(predict);
        let flow = Dataflow::of(predict, &outputs);
        let free: HashSet<_> = flow.free.iter().copied().collect();
        let data = used_as_data(predict, &outputs);

        let mut interface = Self { outputs: outputs.clone(), ..Self::default() };
        let mut seen = HashSet::new();
        let names =
            predict.external_input.iter().map(String::as_str).chain(flow.free.iter().copied());
        for name in names.filter(|&name| seen.insert(name)) {
            let role = match fills.get(name) {
                _ if !free.contains(name) => &mut interface.ignored,
                None if !inherited(name) => {
                    if flow.read_first.contains(name) || !flow.written.contains(name) {
                        interface.required.push(name.to_owned());
                    }
                    &mut interface.inputs
                }
                _ if !data.contains(name) => &mut interface.weights,
                Some(fill) if is_placeholder(fill) => &mut interface.inputs,
                _ => &mut interface.optional,
            };
            role.push(name.to_owned());
        }
        interface
    }
}

/// The declared outputs, or else each result that nothing reads. Only an operator's first output
/// counts, as the others are by-products such as a dropout's mask.
fn outputs(net: &NetDef) -> Vec<String> {
    if !net.external_output.is_empty() {
        return net.external_output.clone();
    }
    let mut used = HashSet::new();
    let mut results = Vec::new();
    for op in net.op.iter().rev() {
        results.extend(op.output.first().filter(|&name| !used.contains(name)).cloned());
        used.extend(op.input.iter().chain(&op.output));
    }
    results.reverse();
    results
}

/// The names whose first values reach an output or a side effect other than as weights.
fn used_as_data<'a>(net: &'a NetDef, outputs: &'a [String]) -> HashSet<&'a str> {
    let mut data: HashSet<_> = outputs.iter().map(String::as_str).collect();
    for op in net.op.iter().rev() {
        if let Some(control) = Control::of(op) {
            // Its nets may not run, so they end no value's life.
            let nested = control.plain_ops();
            let weights: HashSet<_> = nested.iter().flat_map(|op| inputs(op, true)).collect();
            data.extend(nested.iter().flat_map(|op| inputs(op, false)));
            data.extend(inputs(op, false).filter(|name| !weights.contains(name)));
            data.extend(control.conditions());
            continue;
        }
        let gives_data = op.output.iter().filter(|name| data.remove(name.as_str())).count() > 0;
        if gives_data || !find_operator(op.r#type()).is_ok_and(|schema| schema.is_pure()) {
            data.extend(inputs(op, false));
        }
    }
    data
}

/// The inputs that an operator takes as weights, or else the others.
fn inputs(op: &OperatorDef, weights: bool) -> impl Iterator<Item = &str> {
    let chosen = (0..op.input.len()).filter(move |&input| takes_weight(op, input) == weights);
    chosen.map(|input| op.input[input].as_str())
}

fn takes_weight(op: &OperatorDef, input: usize) -> bool {
    let op_type = op.r#type().trim_start_matches("Int8");
    match op_type {
        "Add" | "Sub" | "Mul" | "Div" => input == 1 && op.find_arg("axis").is_some(),
        "AffineChannel" | "ElementwiseLinear" | "PRelu" | "SpatialBN" => input > 0,
        "Gather" => input == 0,
        _ if op_type.starts_with("SparseLengths") => input == 0,
        _ => {
            input > 0
                && (op_type.starts_with("Conv")
                    || op_type.starts_with("FC")
                    || op_type.ends_with("Norm"))
        }
    }
}

/// Exporters fill each input with a single zero, only so that the blob exists.
fn is_placeholder(fill: &OperatorDef) -> bool {
    let is_single =
        fill.find_arg("shape").is_none_or(|shape| shape.ints.iter().all(|&size| size <= 1));
    let is_zero = match fill.r#type() {
        "ConstantFill" => {
            fill.get_arg::<f64>("value").is_ok_and(|value| value.unwrap_or(0.0) == 0.0)
        }
        "GivenTensorFill" => fill
            .find_arg("values")
            .is_none_or(|values| values.floats.iter().all(|&value| value == 0.0)),
        _ => false,
    };
    fill.input.is_empty() && is_single && is_zero
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(name: &str, values: &[f32]) -> OperatorDef {
        OperatorDef::new("GivenTensorFill", OperatorDef::NO_BLOBS, [name])
            .with_arg("shape", [values.len()])
            .with_arg("values", values)
    }

    #[test]
    fn roles_follow_use_not_declaration() {
        let fills =
            [fill("w", &[1.0, 2.0]), fill("b", &[0.0]), fill("x", &[0.0]), fill("scale", &[2.0])];
        let init = NetDef::default().with_ops(fills);
        let predict = NetDef::default()
            .with_inputs(["w", "unused", "x", "b", "x", "scale", "h"])
            .with_op(OperatorDef::new("Clip", ["w"], ["clipped"]))
            .with_op(OperatorDef::new("FC", ["x", "clipped", "b"], ["h"]))
            .with_op(OperatorDef::new("Mul", ["h", "scale"], ["h"]))
            .with_op(OperatorDef::new("Add", ["h", "undeclared"], ["y"]));
        let interface = Interface::of(&init, &predict, |_| false);
        assert_eq!(interface.inputs, ["x", "undeclared"]);
        assert_eq!(interface.required, ["undeclared"]);
        assert_eq!(interface.optional, ["scale"]);
        assert_eq!(interface.weights, ["w", "b"]);
        assert_eq!(interface.ignored, ["unused", "h"]);
        assert_eq!(interface.outputs, ["y"]);
    }
}
