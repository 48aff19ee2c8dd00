//! The cost of an operator apart from its arithmetic: to create and to run, on both executors.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use doppio::prelude::*;

/// `operators` additions and rectifiers on four numbers, in `chains` independent chains.
fn net(executor: &str, operators: usize, chains: usize) -> (Workspace, NetDef) {
    let workspace = Workspace::new();
    let mut def = NetDef::new("net").with_type(executor);
    for name in (0..chains).map(|chain| format!("x{chain}")).chain(["one".to_owned()]) {
        workspace.feed(&name, Tensor::from_slice(&[4], &[1.0f32; 4]).unwrap());
    }
    for index in 0..operators / 2 {
        let sum = format!("sum{index}");
        def.op.push(OperatorDef::new("Add", [&format!("x{index}"), "one"], [&sum]));
        def.op.push(OperatorDef::new("Relu", [&sum], [format!("x{}", index + chains)]));
    }
    (workspace, def)
}

/// An element of throughput is one operator, so equal rates at two sizes mean linear time.
fn dispatch(c: &mut Criterion) {
    let mut group = c.benchmark_group("dispatch");
    group.sample_size(20);
    for (executor, chains) in [("simple", 1), ("dag", 1), ("dag", 8)] {
        for operators in [1000, 100_000] {
            group.throughput(Throughput::Elements(operators as u64));
            let id =
                |what| BenchmarkId::new(format!("{what} {executor}, {chains} chains"), operators);
            let (workspace, def) = net(executor, operators, chains);
            group.bench_function(id("create"), |b| b.iter(|| Net::new(&workspace, &def).unwrap()));
            let (net, cx) = (Net::new(&workspace, &def).unwrap(), RunContext::new(&workspace));
            group.bench_function(id("run"), |b| b.iter(|| net.run(&cx).unwrap()));
        }
    }
    group.finish();
}

criterion_group!(benches, dispatch);
criterion_main!(benches);
