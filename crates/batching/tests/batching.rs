//! The batcher as its callers see it. Batches here start only when they are full, so no test
//! depends on timing.

use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use anyhow::Result;
use doppio_batching::{BatchOptions, Batcher, QueueFull, Reply};
use doppio_cpu_backend as _;
use doppio_predictor::{
    InvalidInput, Predictor, PredictorOptions, Size, TimedOut, ValueType, Wait,
};
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::{DType, Tensor};

/// Looks `ids` up in `[0, 10, 20, 30]`. A second output, of the same shape, shows the batch: each
/// of its elements is the sum of all that were looked up together.
fn lookup(options: PredictorOptions) -> Arc<Predictor> {
    let table = OperatorDef::new("GivenTensorFill", OperatorDef::NO_BLOBS, ["table"])
        .with_arg("shape", [4])
        .with_arg("values", [0.0f32, 10.0, 20.0, 30.0]);
    let net = NetDef::default()
        .with_op(OperatorDef::new("Gather", ["table", "ids"], ["found"]))
        .with_op(OperatorDef::new("SumElements", ["found"], ["sum"]))
        .with_op(OperatorDef::new("Sub", ["found", "found"], ["zeros"]))
        .with_op(OperatorDef::new("Add", ["zeros", "sum"], ["batch"]))
        .with_outputs(["found", "batch"]);
    Arc::new(options.load(NetDef::default().with_op(table), net).unwrap())
}

fn batcher(options: BatchOptions) -> Batcher {
    Batcher::new(lookup(PredictorOptions::new()), options.max_wait(Duration::MAX)).unwrap()
}

fn submit(batcher: &Batcher, shape: &[usize], ids: &[i64]) -> Result<Reply> {
    batcher.submit(vec![Tensor::from_slice(shape, ids)?])
}

/// What a request found, and the sum of its batch.
fn answer(reply: Result<Reply>) -> Result<(Vec<f32>, f32)> {
    let outputs = reply?.wait(Wait::forever())?;
    Ok((outputs[0].data()?.to_vec(), outputs[1].data()?[0]))
}

#[test]
fn requests_of_one_shape_share_a_batch_and_each_gets_its_own_rows() {
    let batcher = batcher(BatchOptions::new().max_rows(3));
    let first = submit(&batcher, &[1, 1], &[1]);
    let wider = submit(&batcher, &[1, 2], &[3, 3]);
    let second = submit(&batcher, &[2, 1], &[2, 0]);
    assert_eq!(answer(first).unwrap(), (vec![10.0], 30.0));
    assert_eq!(answer(second).unwrap(), (vec![20.0, 0.0], 30.0));

    let too_many = submit(&batcher, &[4, 2], &[1; 8]);
    assert_eq!(answer(wider).unwrap(), (vec![30.0; 2], 60.0));
    assert_eq!(answer(too_many).unwrap(), (vec![10.0; 8], 80.0));
}

#[test]
fn a_bad_request_fails_alone() {
    let batcher = batcher(BatchOptions::new().max_rows(5));
    let ids = [0, 1, 99, 2, 3];
    for (id, reply) in ids.into_iter().zip(ids.map(|id| submit(&batcher, &[1], &[id]))) {
        match answer(reply) {
            Ok((found, _)) => assert_eq!(found, [10.0 * id as f32]),
            Err(error) => assert!(id == 99 && error.is::<InvalidInput>(), "{error:#}"),
        }
    }
    assert!(submit(&batcher, &[], &[1]).unwrap_err().is::<InvalidInput>());
    assert!(batcher.submit(Vec::new()).unwrap_err().is::<InvalidInput>());
}

#[test]
fn a_full_queue_refuses_and_a_dropped_batcher_still_answers() {
    let batcher = batcher(BatchOptions::new().capacity(2));
    let admitted = [1, 2].map(|id| submit(&batcher, &[1], &[id]));
    assert!(submit(&batcher, &[1], &[3]).unwrap_err().is::<QueueFull>());
    drop(batcher);
    assert_eq!(admitted.map(|reply| answer(reply).unwrap().1), [30.0; 2]);
}

#[test]
fn a_request_that_times_out_is_left_out_of_its_batch() {
    let batcher = batcher(BatchOptions::new().max_rows(2));
    let late = submit(&batcher, &[1], &[3]).unwrap().wait(Wait::at_most(Duration::from_millis(1)));
    assert!(late.unwrap_err().is::<TimedOut>());
    let replies = [1, 1].map(|id| submit(&batcher, &[1], &[id]));
    assert_eq!(replies.map(|reply| answer(reply).unwrap().1), [20.0; 2]);
}

#[test]
fn a_lone_request_runs_once_it_has_waited() {
    let batcher = Batcher::new(lookup(PredictorOptions::new()), BatchOptions::new()).unwrap();
    assert_eq!(answer(submit(&batcher, &[1], &[2])).unwrap(), (vec![20.0], 20.0));
}

#[test]
fn a_reply_wakes_the_task_that_awaits_it() {
    struct Notify(mpsc::Sender<()>);
    impl Wake for Notify {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let (sender, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Notify(sender)));
    let batcher = batcher(BatchOptions::new().max_rows(2));
    let mut reply = Box::pin(submit(&batcher, &[1], &[1]).unwrap());
    let mut poll = || reply.as_mut().poll(&mut Context::from_waker(&waker));
    assert!(poll().is_pending());

    let _other = submit(&batcher, &[1], &[2]);
    woken.recv().unwrap();
    assert!(
        matches!(poll(), Poll::Ready(Ok(outputs)) if outputs[0].item::<f32>().unwrap() == 10.0)
    );
}

#[test]
fn a_model_with_a_fixed_first_axis_is_refused() {
    let fixed = ValueType::Tensor(DType::I64, Some(vec![Size::Fixed(1)]));
    let predictor = lookup(PredictorOptions::new().declare_input("ids", fixed));
    assert_eq!(
        Batcher::new(predictor, BatchOptions::new()).unwrap_err().to_string(),
        "cannot batch along the first axis of `ids`, which is int64[1]"
    );
}
