//! Nets of very many operators are made and run at a cost in proportion to their size.
//!
//! Tests are not timed, so the cost here is the bytes allocated.

use doppio::prelude::*;

/// Each gives a net of about `count` operators from `x`, which is 1, to `y`, and the value of `y`.
type Shape = fn(usize) -> (Vec<OperatorDef>, f32);

fn chain(count: usize) -> (Vec<OperatorDef>, f32) {
    let name = |step| if step == count { "y".to_owned() } else { format!("x{step}") };
    let add = |step| OperatorDef::new("Add", [&name(step), "x"], [name(step + 1)]);
    let first = OperatorDef::new("Relu", ["x"], [name(1)]);
    ([first].into_iter().chain((1..count).map(add)).collect(), count as f32)
}

fn fan(count: usize) -> (Vec<OperatorDef>, f32) {
    let names = Vec::from_iter((0..count).map(|branch| format!("x{branch}")));
    let branches = names.iter().map(|name| OperatorDef::new("Relu", ["x"], [name]));
    (branches.chain([OperatorDef::new("Sum", &names, ["y"])]).collect(), count as f32)
}

/// The image grows to 2 by 2 and shrinks again, and the predictor follows each change of size.
fn convolutions(count: usize) -> (Vec<OperatorDef>, f32) {
    let conv = |step: usize| {
        OperatorDef::new("Conv", [if step == 0 { "x" } else { "y" }, "w"], ["y"])
            .with_arg("kernel", 2)
            .with_arg("pad", step.is_multiple_of(2))
    };
    ((0..count).map(conv).collect(), 1.0)
}

/// Makes and runs a net under an executor or the predictor, and returns the bytes allocated.
fn cost(shape: Shape, engine: &str, count: usize) -> u64 {
    let (ops, expected) = shape(count);
    let net = NetDef::new("net").with_ops(ops).with_outputs(["y"]);
    let filter = OperatorDef::new("ConstantFill", OperatorDef::NO_BLOBS, ["w"])
        .with_arg("shape", [1, 1, 2, 2])
        .with_arg("value", 0.5);
    let x = Tensor::from_slice(&[1, 1, 1, 1], &[1.0f32]).unwrap();
    let run = || {
        let init = NetDef::new("init").with_op(filter);
        if engine == "predictor" {
            return Ok(Predictor::new(init, net)?.run(&[&x])?.remove(0));
        }
        let workspace = Workspace::new();
        workspace.feed("x", x);
        workspace.run_net_once(&init)?;
        workspace.run_net_once(&net.with_type(engine))?;
        workspace.fetch("y")
    };
    let check = || assert_eq!(run().unwrap().item::<f32>().unwrap(), expected, "{engine}");
    allocation_counter::measure(check).bytes_total
}

#[test]
fn four_times_the_operators_cost_four_times_as_much() {
    for (name, shape) in [("chain", chain as Shape), ("fan", fan), ("convolutions", convolutions)] {
        for engine in ["simple", "simple_refcount", "dag", "predictor"] {
            let [small, large] = [500, 2000].map(|count| cost(shape, engine, count));
            assert!(large < 5 * small, "{name} under {engine}: {small} bytes, then {large}");
        }
    }
}

#[test]
fn a_hundred_thousand_operators_take_a_few_kilobytes_each() {
    for (shape, engine) in [(chain as Shape, "simple"), (fan, "dag")] {
        let bytes = cost(shape, engine, 100_000);
        assert!(bytes < 100_000 * 10_000, "{engine}: {bytes} bytes");
    }
}
