//! Element-wise operators and fills, run through nets: the cost of a tiny call, and the speed on
//! tensors that fit in the cache and that do not.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use doppio::prelude::*;

/// Hides the cost of starting a net behind that of its operators.
const REPEATS: usize = 100;

fn workspace(shape: &[usize]) -> Workspace {
    let floats = |shape: &[usize]| {
        let len = shape.iter().product();
        let values = Vec::from_iter((0..len).map(|index: usize| (index % 23) as f32 / 8.0 + 0.1));
        Tensor::from_slice(shape, &values).unwrap()
    };
    let workspace = Workspace::new();
    workspace.feed("x", floats(shape));
    workspace.feed("z", floats(shape));
    workspace.feed("row", floats(&shape[1..]));
    workspace
}

fn op(op_type: &str, inputs: &[&str]) -> OperatorDef {
    OperatorDef::new(op_type, inputs, ["y"])
}

/// An element of throughput is one operator.
fn tiny(c: &mut Criterion) {
    let mut group = c.benchmark_group("tiny");
    group.throughput(Throughput::Elements(REPEATS as u64));
    for (name, op) in [
        ("Add", op("Add", &["x", "z"])),
        ("Add in place", OperatorDef::new("Add", ["x", "z"], ["x"])),
        ("Add a scalar", op("Add", &["x", "row"])),
        ("Relu", op("Relu", &["x"])),
        ("ConstantFill", op("ConstantFill", &[]).with_arg("shape", [16])),
    ] {
        let workspace = workspace(&[4]);
        let net = NetDef::new("net").with_ops(vec![op; REPEATS]);
        workspace.create_net(&net).unwrap();
        group.bench_function(name, |b| b.iter(|| workspace.run_net("net").unwrap()));
    }
}

fn large(c: &mut Criterion) {
    for rows in [1 << 7, 1 << 17] {
        let mut group = c.benchmark_group(format!("{rows}x128"));
        group.throughput(Throughput::Elements(rows as u64 * 128));
        let unary = ["Relu", "Exp", "Log", "Tanh", "Sigmoid", "Gelu", "Sin"];
        let others = [
            ("Add", op("Add", &["x", "z"])),
            ("Add a row", op("Add", &["x", "row"])),
            ("Sum of three", op("Sum", &["x", "z", "x"])),
            ("Cast", op("Cast", &["x"]).with_arg("to", "int32")),
        ];
        for (name, op) in unary.map(|name| (name, op(name, &["x"]))).into_iter().chain(others) {
            let workspace = workspace(&[rows, 128]);
            workspace.create_net(&NetDef::new("net").with_op(op)).unwrap();
            group.bench_function(name, |b| b.iter(|| workspace.run_net("net").unwrap()));
        }
    }
}

criterion_group!(benches, tiny, large);
criterion_main!(benches);
