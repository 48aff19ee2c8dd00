//! Convolution and pooling as a training step runs them: in plain nets, forward and backward.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use doppio::prelude::*;

/// Values without a pattern, of which one in `one_in` is not zero.
fn noise(shape: &[usize], one_in: u32) -> Tensor {
    let mut state = 1u32;
    let values = (0..shape.iter().product()).map(|_: usize| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let is_kept = (state >> 20).is_multiple_of(one_in);
        if is_kept { (state >> 8) as f32 / (1 << 23) as f32 - 1.0 } else { 0.0 }
    });
    Tensor::from_slice(shape, &Vec::from_iter(values)).unwrap()
}

/// The shape of square images, or of a square filter.
fn shape(order: &str, first: usize, channels: usize, side: usize) -> [usize; 4] {
    if order == "NCHW" { [first, channels, side, side] } else { [first, side, side, channels] }
}

struct Layer {
    name: &'static str,
    batch: usize,
    side: usize,
    /// In, out, and the groups that they form.
    channels: [usize; 3],
    /// Kernel, stride and pad.
    window: [usize; 3],
    /// One in this many gradients is not zero: four under a max pooling.
    one_in: u32,
}

const fn layer(
    name: &'static str,
    [batch, side]: [usize; 2],
    channels: [usize; 3],
    window: [usize; 3],
) -> Layer {
    Layer { name, batch, side, channels, window, one_in: 1 }
}

const CONVOLUTIONS: [Layer; 11] = [
    Layer { one_in: 4, ..layer("lenet 1", [64, 28], [1, 20, 1], [5, 1, 0]) },
    Layer { one_in: 4, ..layer("lenet 2", [64, 12], [20, 50, 1], [5, 1, 0]) },
    layer("lenet 2 dense", [64, 12], [20, 50, 1], [5, 1, 0]),
    layer("stem", [4, 224], [3, 64, 1], [7, 2, 3]),
    layer("3x3 at 56", [8, 56], [64, 64, 1], [3, 1, 1]),
    layer("3x3 at 7", [8, 7], [512, 512, 1], [3, 1, 1]),
    layer("3x3 strided", [8, 28], [256, 256, 1], [3, 2, 1]),
    layer("1x1 at 28", [8, 28], [512, 128, 1], [1, 1, 0]),
    layer("grouped", [8, 28], [256, 256, 32], [3, 1, 1]),
    layer("depthwise", [8, 56], [144, 144, 144], [3, 1, 1]),
    layer("upsampling", [1, 320], [6, 12, 1], [3, 2, 0]),
];

fn with_window(op: OperatorDef, order: &str, [kernel, stride, pad]: [usize; 3]) -> OperatorDef {
    op.with_arg("order", order)
        .with_arg("kernel", kernel as i64)
        .with_arg("stride", stride as i64)
        .with_arg("pad", pad as i64)
}

/// An element of throughput is one floating-point operation of the dense computation.
fn convolution(c: &mut Criterion) {
    for (layer, order) in CONVOLUTIONS.iter().flat_map(|layer| [(layer, "NCHW"), (layer, "NHWC")]) {
        let Layer { batch, side, channels: [inputs, outputs, groups], window, .. } = *layer;
        let [kernel, stride, pad] = window;
        let output = shape(order, batch, outputs, (side + 2 * pad - kernel) / stride + 1);
        let workspace = Workspace::new();
        workspace.feed("x", noise(&shape(order, batch, inputs, side), 1));
        workspace.feed("w", noise(&shape(order, outputs, inputs / groups, kernel), 1));
        workspace.feed("dy", noise(&output, layer.one_in));

        let mut group = c.benchmark_group(format!("{} {order}", layer.name));
        let products = output.iter().product::<usize>() * kernel * kernel * inputs / groups;
        group.throughput(Throughput::Elements(2 * products as u64));
        for (name, op) in [
            ("forward", OperatorDef::new("Conv", ["x", "w"], ["y"])),
            ("filter gradient", OperatorDef::new("ConvGradient", ["x", "w", "dy"], ["dw", "db"])),
            ("transposed", OperatorDef::new("ConvTranspose", ["dy", "w"], ["dx"])),
        ] {
            let op = with_window(op, order, window).with_arg("group", groups as i64);
            workspace.create_net(&NetDef::new(name).with_op(op)).unwrap();
            group.bench_function(name, |b| b.iter(|| workspace.run_net(name).unwrap()));
        }
    }
}

/// An element of throughput is one element of the input.
fn pooling(c: &mut Criterion) {
    let layers = [
        ("MaxPool", [64, 20, 24], [2, 2, 0]),
        ("MaxPool", [64, 50, 8], [2, 2, 0]),
        ("MaxPool", [4, 64, 112], [3, 2, 1]),
        ("AveragePool", [8, 2048, 7], [7, 1, 0]),
    ];
    for (kind, [batch, channels, side], window) in layers {
        for order in ["NCHW", "NHWC"] {
            let (workspace, input) = (Workspace::new(), shape(order, batch, channels, side));
            workspace.feed("x", noise(&input, 1));
            let mut group = c.benchmark_group(format!("{kind} at {side} {order}"));
            group.throughput(Throughput::Elements(input.iter().product::<usize>() as u64));
            for (name, op) in [
                ("forward", OperatorDef::new(kind, ["x"], ["y"])),
                ("gradient", OperatorDef::new(format!("{kind}Gradient"), ["x", "y", "y"], ["dx"])),
            ] {
                let net = NetDef::new(name).with_op(with_window(op, order, window));
                workspace.create_net(&net).unwrap();
                workspace.run_net(name).unwrap();
                group.bench_function(name, |b| b.iter(|| workspace.run_net(name).unwrap()));
            }
        }
    }
}

criterion_group!(benches, convolution, pooling);
criterion_main!(benches);
