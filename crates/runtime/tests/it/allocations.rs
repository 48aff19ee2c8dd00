//! Warm runs allocate nothing. The allocator counts for the calling thread alone.

use doppio::blob::Blob;
use doppio::prelude::*;
use doppio::queue::{BlobsQueue, FeedQueue, Wait};

/// The allocations of ten runs of `work`, after enough runs for every buffer to have been used.
fn warm_allocations(mut work: impl FnMut()) -> u64 {
    let mut ten_runs = || allocation_counter::measure(|| (0..10).for_each(|_| work())).count_total;
    assert!(ten_runs() > 0, "the first runs allocate, so the counter is not counting");
    ten_runs()
}

fn of_net(workspace: &Workspace, ops: impl Into<Vec<OperatorDef>>) -> u64 {
    workspace.overwrite_net(&NetDef::new("net").with_ops(ops.into())).unwrap();
    warm_allocations(|| workspace.run_net("net").unwrap())
}

fn fill(output: &str, shape: &[usize]) -> OperatorDef {
    OperatorDef::new("ConstantFill", OperatorDef::NO_BLOBS, [output])
        .with_arg("shape", shape)
        .with_arg("value", 0.5)
}

#[test]
fn a_convnet() {
    // On more threads, which of them needs scratch memory changes from run to run.
    doppio::set_num_threads(1);
    let workspace = Workspace::new();
    let shapes: [(_, &[_]); 7] = [
        ("x", &[2, 3, 12, 12]),
        ("w1", &[8, 3, 3, 3]),
        ("w2", &[8, 8, 3, 3]),
        ("b", &[8]),
        ("v", &[8]),
        ("w3", &[10, 16]),
        ("b3", &[10]),
    ];
    shapes
        .iter()
        .for_each(|(name, shape)| workspace.run_operator_once(&fill(name, shape)).unwrap());
    let conv = |x, w, y| {
        OperatorDef::new("Conv", [x, w, "b"], [y]).with_arg("kernel", 3).with_arg("pad", 1)
    };
    let ops = [
        conv("x", "w1", "c1"),
        OperatorDef::new("SpatialBN", ["c1", "v", "b", "b", "v"], ["n1"]).with_arg("is_test", 1),
        OperatorDef::new("Relu", ["n1"], ["n1"]),
        OperatorDef::new("MaxPool", ["n1"], ["p1"]).with_arg("kernel", 2).with_arg("stride", 2),
        conv("p1", "w2", "c2"),
        OperatorDef::new("Sum", ["c2", "p1"], ["c2"]),
        OperatorDef::new("Concat", ["c2", "p1"], ["both", "split"]),
        OperatorDef::new("AveragePool", ["both"], ["p2"]).with_arg("global_pooling", 1),
        OperatorDef::new("Dropout", ["p2"], ["p2"]).with_arg("is_test", 1),
        OperatorDef::new("FC", ["p2", "w3", "b3"], ["scores"]),
        OperatorDef::new("Softmax", ["scores"], ["y"]),
    ];
    assert_eq!(of_net(&workspace, ops), 0);
}

#[test]
fn a_hand_over_between_operators() {
    let workspace = Workspace::new();
    let create = |op_type, name| {
        OperatorDef::new(op_type, OperatorDef::NO_BLOBS, [name]).with_arg("capacity", 2)
    };
    workspace.run_operator_once(&create("CreateBlobsQueue", "q")).unwrap();
    workspace.run_operator_once(&create("CreateRebatchingQueue", "r")).unwrap();
    let enqueue = [fill("x", &[2, 8]), OperatorDef::new("EnqueueBlobs", ["q", "x"], ["x"])];
    let single = [OperatorDef::new("DequeueBlobs", ["q"], ["y"])];
    assert_eq!(of_net(&workspace, [&enqueue[..], &single].concat()), 0);

    let joined = [
        OperatorDef::new("SafeDequeueBlobs", ["q"], ["y", "stop"]).with_arg("num_records", 2),
        OperatorDef::new("EnqueueRebatchingQueue", ["r", "y"], OperatorDef::NO_BLOBS),
        OperatorDef::new("DequeueRebatchingQueue", ["r"], ["z"]),
    ];
    assert_eq!(of_net(&workspace, [&enqueue[..], &enqueue, &joined].concat()), 0);
}

#[test]
fn a_hand_over_in_plain_rust() {
    let (queue, mut record) = (BlobsQueue::new("q", 4, 1).unwrap(), [Blob::default()]);
    let allocations = warm_allocations(|| {
        record[0].tensor_mut().assign(&[2], &[1, 2]).unwrap();
        queue.push(&mut record, Wait::forever()).unwrap();
        assert!(queue.pop(&mut record, Wait::forever()).unwrap());
    });
    assert_eq!(allocations, 0);

    let feed = FeedQueue::builder(4).field(&[-1], DType::F32).build().unwrap();
    let (source, mut batch) = (Tensor::zeros(DType::F32, &[100]).unwrap(), [Tensor::default()]);
    let allocations = warm_allocations(|| {
        feed.push(&[&source], Wait::forever()).unwrap();
        assert!(feed.pop_into(&mut batch, Wait::forever()).unwrap());
    });
    assert_eq!(allocations, 0);
}
