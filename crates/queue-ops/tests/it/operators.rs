use doppio_net::{CancelToken, Cancelled, RunContext, TimedOut, WorkspaceExt};
use doppio_queue_ops::Closed;
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

use crate::{message, net, op, vector};

#[track_caller]
fn run(workspace: &Workspace, lines: &[&str]) {
    workspace.run_net_once(&net("", lines)).unwrap();
}

fn after(lines: &[&str]) -> Workspace {
    let workspace = Workspace::new();
    workspace.feed("x", vector(&[0]));
    run(&workspace, lines);
    workspace
}

fn enqueue(workspace: &Workspace, queue: &str, tensor: Tensor) {
    workspace.feed("x", tensor);
    run(workspace, &[&format!("EnqueueBlobs {queue} x -> x")]);
}

/// The tensor `y` and the flag `stop` after `line`.
#[track_caller]
fn take(workspace: &Workspace, line: &str) -> (Tensor, bool) {
    run(workspace, &[line]);
    (workspace.fetch("y").unwrap(), workspace.fetch("stop").unwrap().item().unwrap())
}

#[test]
fn records_of_any_type_move_without_a_copy_and_buffers_come_back() {
    let workspace = after(&["CreateBlobsQueue -> q num_blobs=2"]);
    let address =
        |name| workspace.blob(name).unwrap().read().tensor().unwrap().bytes().unwrap().as_ptr();
    workspace.create_blob("s").write().set("text");
    workspace.feed("y", vector(&[9]));
    let sent = address("x");
    let old = address("y");
    run(
        &workspace,
        &["EnqueueBlobs q x s -> x s", "DequeueBlobs q -> y t", "EnqueueBlobs q x s -> x s"],
    );
    assert_eq!((address("y"), address("x")), (sent, old));
    assert_eq!(*workspace.blob("t").unwrap().read().get::<&str>().unwrap(), "text");
}

#[test]
fn order_survives_growth_at_any_point_of_the_ring() {
    let workspace = after(&["CreateBlobsQueue -> q capacity=700"]);
    let mut next = 0..;
    let mut expected = 0..;
    for (pushes, pops) in [(200, 150), (650, 700)] {
        next.by_ref().take(pushes).for_each(|value| enqueue(&workspace, "q", vector(&[value])));
        let (joined, _) =
            take(&workspace, &format!("SafeDequeueBlobs q -> y stop num_records={pops}"));
        assert_eq!(joined, vector(&Vec::from_iter(expected.by_ref().take(pops))));
    }
}

#[test]
fn a_closed_queue_fills_drains_and_then_stops() {
    let workspace = after(&["CreateBlobsQueue -> q capacity=3", "CloseBlobsQueue q"]);
    (1..4).for_each(|value| enqueue(&workspace, "q", vector(&[value])));
    workspace.feed("y", vector(&[4]));
    assert_eq!(take(&workspace, "SafeEnqueueBlobs q y -> y stop"), (vector(&[4]), true));
    assert!(workspace.run_operator_once(&op("EnqueueBlobs q y -> y")).unwrap_err().is::<Closed>());
    for expected in [(vector(&[1, 2]), false), (vector(&[3]), false), (vector(&[3]), true)] {
        assert_eq!(take(&workspace, "SafeDequeueBlobs q -> y stop num_records=2"), expected);
    }
    assert!(workspace.run_operator_once(&op("DequeueBlobs q -> y")).unwrap_err().is::<Closed>());
}

#[test]
fn a_timeout_names_the_queue_which_still_works() {
    let workspace = after(&["CreateBlobsQueue -> q"]);
    let dequeue = op("DequeueBlobs q -> y timeout_secs=0.01");
    let error = workspace.run_operator_once(&dequeue).unwrap_err();
    assert!(error.is::<TimedOut>() && format!("{error:#}").contains("dequeue from `q`: timed out"));
    enqueue(&workspace, "q", vector(&[1]));
    workspace.run_operator_once(&dequeue).unwrap();
    assert_eq!(workspace.fetch("y").unwrap(), vector(&[1]));
}

#[test]
fn a_join_that_is_cancelled_or_impossible_loses_no_record() {
    let workspace = after(&["CreateBlobsQueue -> q capacity=2"]);
    enqueue(&workspace, "q", vector(&[1]));
    let join = op("SafeDequeueBlobs q -> y stop num_records=2");
    let cx = RunContext::new(&workspace).with_cancel_token(CancelToken::polling(|| true));
    assert!(cx.run_operator_once(&join).unwrap_err().is::<Cancelled>());
    enqueue(&workspace, "q", Tensor::scalar(2.0f32));
    assert!(
        message(workspace.run_operator_once(&join))
            .contains("`y`: cannot append float32[] to int32[1]")
    );
    for expected in [vector(&[1]), Tensor::scalar(2.0f32)] {
        assert_eq!(take(&workspace, "SafeDequeueBlobs q -> y stop"), (expected, false));
    }
}

#[test]
fn joining_keeps_sequence_offsets() {
    let workspace = after(&["CreateBlobsQueue -> q capacity=2"]);
    let mut part = vector(&[1, 2, 3]);
    part.set_offsets(&[vec![0, 2], vec![0, 1, 3]]).unwrap();
    (0..2).for_each(|_| enqueue(&workspace, "q", part.clone()));
    let (joined, _) = take(&workspace, "SafeDequeueBlobs q -> y stop num_records=2");
    assert_eq!(joined.offsets(), [vec![0, 2, 4], vec![0, 1, 3, 4, 6]]);
}

#[test]
fn a_created_net_follows_its_queue_blob() {
    let workspace = after(&["CreateBlobsQueue -> q", "CloseBlobsQueue q"]);
    workspace.create_net(&net("net", &["DequeueBlobs q -> y"])).unwrap();
    assert!(workspace.run_net("net").unwrap_err().is::<Closed>());
    run(&workspace, &["CreateBlobsQueue -> q", "EnqueueBlobs q x -> x"]);
    workspace.run_net("net").unwrap();
}

#[test]
fn sampling_follows_the_weights_and_says_which_queue() {
    let workspace =
        after(&["CreateBlobsQueue -> a capacity=400", "CreateBlobsQueue -> b capacity=400"]);
    run(&workspace, &["EnqueueBlobs a x -> x", "EnqueueBlobs b x -> x"].repeat(400));
    let seeded = doppio_proto::DeviceOption::default().with_random_seed(1);
    let sample = op("WeightedSampleDequeueBlobs a b b -> y stop table_idx_blob=0")
        .with_arg("weights", [1.0, 0.0, 3.0]);
    workspace.create_net(&net("net", &[]).with_op(sample.with_device(seeded))).unwrap();
    let mut counts = [0; 3];
    for _ in 0..400 {
        workspace.run_net("net").unwrap();
        counts[workspace.fetch("y").unwrap().item::<i32>().unwrap() as usize] += 1;
    }
    assert!(matches!(counts, [70..130, 0, _]), "{counts:?}");
}

#[test]
fn rows_are_rebatched_until_the_queue_is_closed_and_empty() {
    let workspace = after(&["CreateRebatchingQueue -> q capacity=4"]);
    let matrix = |values: &[i32]| Tensor::from_slice(&[values.len() / 2, 2], values).unwrap();
    workspace.feed("batch", matrix(&[1, 2, 3, 4]));
    workspace.feed("row", vector(&[5, 6]));
    run(
        &workspace,
        &[
            "EnqueueRebatchingQueue q batch enqueue_batch=1",
            "EnqueueRebatchingQueue q row",
            "CloseRebatchingQueue q",
        ],
    );
    assert!(
        workspace
            .run_operator_once(&op("EnqueueRebatchingQueue q row"))
            .unwrap_err()
            .is::<Closed>()
    );
    let dequeue = op("DequeueRebatchingQueue q -> y num_elements=2");
    for expected in [matrix(&[1, 2, 3, 4]), matrix(&[5, 6])] {
        workspace.run_operator_once(&dequeue).unwrap();
        assert_eq!(workspace.fetch("y").unwrap(), expected);
    }
    assert!(workspace.run_operator_once(&dequeue).unwrap_err().is::<Closed>());
}

#[test]
fn misuse_is_refused_with_its_cause() {
    let workspace =
        after(&["CreateBlobsQueue -> q", "CreateRebatchingQueue -> r capacity=2 num_blobs=2"]);
    workspace.feed("pair", vector(&[1, 2]));
    workspace.feed("scalar", Tensor::scalar(1));
    run(&workspace, &["EnqueueRebatchingQueue r x x", "EnqueueRebatchingQueue r x pair"]);
    for (line, expected) in [
        ("CreateBlobsQueue -> p capacity=0", "at least 1"),
        ("CreateBlobsQueue -> p capacity=-1", "`capacity`"),
        ("CreateBlobsQueue -> p capacity=9999999999", "DOPPIO_MAX_QUEUE_CAPACITY"),
        ("CreateBlobsQueue -> q enforce_unique_name=1", "already exists"),
        ("EnqueueBlobs q x -> y", "must be one blob"),
        ("EnqueueBlobs q x pair -> x", "expected 2 outputs"),
        ("DequeueBlobs q -> a b", "expected 1 fields, found 2"),
        ("DequeueBlobs x -> a", "`x`: expected a BlobsQueue, found int32[1]"),
        ("SafeDequeueBlobs q -> a b num_records=0", "`num_records`"),
        ("WeightedSampleDequeueBlobs q -> a b table_idx_blob=1", "`table_idx_blob`"),
        ("EnqueueRebatchingQueue r x pair enqueue_batch=1", "`pair`: expected 1 rows"),
        ("EnqueueRebatchingQueue r scalar x enqueue_batch=1", "`scalar`: a scalar is not a batch"),
        (
            "DequeueRebatchingQueue r -> a b num_elements=2",
            "`b`: cannot stack rows of int32[1] and int32[2]",
        ),
    ] {
        let found = message(workspace.run_operator_once(&op(line)));
        assert!(found.contains(expected), "{line}: {found}");
    }
    for weights in [&[0.0, 0.0][..], &[2.0, -1.0], &[1.0], &[f32::NAN, 1.0], &[f32::INFINITY, 1.0]]
    {
        let sample = op("WeightedSampleDequeueBlobs q q -> a b").with_arg("weights", weights);
        assert!(message(workspace.run_operator_once(&sample)).contains("`weights`"));
    }
}
