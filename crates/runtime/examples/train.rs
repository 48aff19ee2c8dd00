//! Trains a convnet on handwritten digits that a thread feeds through a queue, then serves it.
//!
//! `cargo run --release -p doppio-runtime --example train`

use anyhow::Result;
use doppio::net::gradient::Optimizer;
use doppio::ops::storage::export;
use doppio::prelude::*;
use doppio::queue::{FeedQueue, PipelineReport, Wait};

// UCI's optical digits (Alpaydin and Kaynak, CC BY 4.0), past their IDX headers.
const PIXELS: &[u8] = include_bytes!("../../cli/src/demo/digits/images-idx3-ubyte").split_at(16).1;
const LABELS: &[u8] = include_bytes!("../../cli/src/demo/digits/labels-idx1-ubyte").split_at(8).1;

const LAYERS: &str = r#"
    op { type: "Conv" input: ["x", "w1", "b1"] output: "conv" arg { name: "kernel" i: 3 } }
    op { type: "Relu" input: "conv" output: "conv" }
    op { type: "FC" input: ["conv", "w2", "b2"] output: "scores" }
"#;
const PARAMS: [(&str, &[usize]); 4] =
    [("w1", &[16, 1, 3, 3]), ("b1", &[16]), ("w2", &[10, 16 * 6 * 6]), ("b2", &[10])];

fn batch(chosen: &[usize]) -> Result<[Tensor; 2]> {
    let pixels = chosen.iter().flat_map(|at| &PIXELS[64 * at..][..64]);
    let x: Vec<_> = pixels.map(|&pixel| f32::from(pixel) / 16.0).collect();
    let y: Vec<_> = chosen.iter().map(|&at| i32::from(LABELS[at])).collect();
    Ok([Tensor::from_slice(&[y.len(), 1, 8, 8], &x)?, Tensor::from_slice(&[y.len()], &y)?])
}

/// Returns the accuracy on the held-out images.
fn train_and_score(epochs: usize) -> Result<f32> {
    let (test, train): (Vec<_>, Vec<_>) = (0..LABELS.len()).partition(|at| at % 5 == 0);
    let (layers, params) = (NetDef::from_text(LAYERS)?, PARAMS.map(|(name, _)| name));

    let mut init = NetDef::new("init");
    for (name, shape) in PARAMS {
        let fill = OperatorDef::new("XavierFill", OperatorDef::NO_BLOBS, [name]);
        init.op.push(fill.with_arg("shape", shape));
    }
    let mut step = NetDef::new("step");
    step.op.extend_from_slice(&layers.op);
    step.op.push(OperatorDef::new("SoftmaxWithLoss", ["scores", "y"], ["softmax", "loss"]));
    Optimizer::adam(0.01).minimize(&mut init, &mut step, "loss", &params)?;

    let workspace = Workspace::new();
    let queue =
        FeedQueue::builder(4).field(&[-1, 1, 8, 8], DType::F32).field(&[-1], DType::I32).build()?;
    workspace.create_blob("queue").write().set(queue.reader());
    let producer = queue.producer();
    std::thread::spawn(move || {
        let pushed = train.repeat(epochs).chunks(32).try_for_each(|chosen| {
            let [x, y] = batch(chosen)?;
            producer.push(&[&x, &y], Wait::forever())
        });
        producer.finish(pushed);
    });

    let read = OperatorDef::new("SafeDequeueBlobs", ["queue"], ["x", "y", "done"]);
    let plan = PlanDef::new("training")
        .with_net(init)
        .with_net(NetDef::new("read").with_op(read))
        .with_net(step)
        .with_step(ExecutionStep::new("init").with_nets(["init"]))
        .with_step(ExecutionStep::new("train").with_nets(["read", "step"]).with_stop_blob("done"));
    workspace.run_plan(&plan)?;
    println!("{}", PipelineReport::of(&workspace));

    let predict = layers.with_op(OperatorDef::new("Accuracy", ["scores", "y"], ["accuracy"]));
    let (init, predict) = export(&workspace, &predict, params)?;
    let [x, y] = batch(&test)?;
    Predictor::new(init, predict)?.run_named(&[("x", &x), ("y", &y)])?[0].item()
}

fn main() -> Result<()> {
    println!("held-out accuracy: {:.1}%", 100.0 * train_and_score(15)?);
    Ok(())
}

#[test]
fn it_learns() {
    assert!(train_and_score(4).unwrap() > 0.85);
}
