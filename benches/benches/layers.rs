//! Fully connected layers, normalisations, lookups and optimizers, each as a net of one operator.

use criterion::{Criterion, criterion_group, criterion_main};
use doppio::prelude::*;

fn scrambled(len: usize, end: usize) -> impl Iterator<Item = usize> {
    (0..len as u64)
        .map(move |index| (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % end)
}

fn floats(shape: &[usize]) -> Tensor {
    let values = scrambled(shape.iter().product(), 1000).map(|value| (value + 1) as f32 / 1000.0);
    Tensor::from_slice(shape, &Vec::from_iter(values)).unwrap()
}

fn integers(len: usize, end: usize) -> Tensor {
    Tensor::from_slice(&[len], &Vec::from_iter(scrambled(len, end).map(|value| value as i32)))
        .unwrap()
}

/// An operator whose inputs are named `a`, `b`, ... in order.
fn op(op_type: &str, inputs: usize, outputs: &[&str]) -> OperatorDef {
    OperatorDef::new(op_type, ('a'..='z').take(inputs).map(String::from), outputs)
}

fn bench(c: &mut Criterion, case: &str, op: OperatorDef, inputs: &[Tensor]) {
    let (workspace, name) = (Workspace::new(), format!("{}/{case}", op.r#type()));
    for (name, input) in op.input.iter().zip(inputs) {
        workspace.feed(name, input.clone());
    }
    workspace.create_net(&NetDef::new("net").with_op(op)).unwrap();
    c.bench_function(&name, |b| b.iter(|| workspace.run_net("net").unwrap()));
}

fn linear(c: &mut Criterion) {
    for [rows, depth, columns] in [[1, 2048, 1000], [64, 784, 512], [128, 512, 256]] {
        let (x, w, case) = (
            floats(&[rows, depth]),
            floats(&[columns, depth]),
            format!("{rows}x{depth}x{columns}"),
        );
        bench(c, &case, op("FC", 3, &["y"]), &[x.clone(), w.clone(), floats(&[columns])]);
        bench(
            c,
            &case,
            op("FCGradient", 3, &["dw", "db", "dx"]),
            &[x, w, floats(&[rows, columns])],
        );
    }
    let (stack, pairs) =
        (floats(&[128, 9, 64]), op("BatchMatMul", 2, &["y"]).with_arg("trans_b", 1));
    bench(c, "128 of 9x64x9", pairs, &[stack.clone(), stack]);
}

fn normalization(c: &mut Criterion) {
    for (order, shape) in [("NCHW", [8, 64, 56, 56]), ("NHWC", [8, 56, 56, 64])] {
        let inputs = [&shape[..], &[64], &[64], &[64], &[64]].map(floats);
        for op in [
            op("SpatialBN", 5, &["y", "d", "e", "mean", "inverse"]),
            op("AffineChannel", 3, &["y"]),
            op("InstanceNorm", 3, &["y"]),
            op("LRN", 1, &["y"]).with_arg("size", 5).with_arg("alpha", 1e-4).with_arg("beta", 0.75),
        ] {
            bench(c, order, op.with_arg("order", order), &inputs);
        }
    }
    let inputs = [floats(&[128, 1000]), integers(128, 1000)];
    bench(c, "128x1000", op("Softmax", 1, &["y"]), &inputs);
    bench(c, "128x1000", op("SoftmaxWithLoss", 2, &["p", "loss"]), &inputs);
    bench(c, "128x1000", op("LayerNorm", 1, &["y", "mean", "deviation"]), &inputs);
}

fn embedding(c: &mut Criterion) {
    const ROWS: usize = 200_000;
    for width in [16, 64, 200] {
        let (case, lengths) =
            (format!("512x40 rows of {width}"), Tensor::from_slice(&[512], &[40; 512]).unwrap());
        let inputs = [floats(&[ROWS, width]), integers(512 * 40, ROWS), lengths];
        bench(c, &case, op("SparseLengthsSum", 3, &["y"]), &inputs);
    }
}

fn optimizers(c: &mut Criterion) {
    let (array, rate) = (|| floats(&[1 << 13, 64]), || Tensor::scalar(1e-6f32));
    let momentum = op("MomentumSGDUpdate", 4, &["step", "b", "d"]).with_arg("momentum", 0.9);
    bench(c, "2 MB", momentum, &[array(), array(), rate(), array()]);
    let inputs = [array(), array(), array(), array(), rate(), Tensor::scalar(100i64)];
    bench(c, "2 MB", op("Adam", 6, &["a", "b", "c"]), &inputs);
    let inputs = [array(), array(), integers(1000, 1 << 13), floats(&[1000, 64]), rate()];
    bench(c, "1000 rows of 64", op("SparseAdagrad", 5, &["a", "b"]), &inputs);
}

criterion_group!(benches, linear, normalization, embedding, optimizers);
criterion_main!(benches);
