use anyhow::anyhow;
use doppio_net::WorkspaceExt;
use doppio_queue_ops::ndarray::{Array1, Array2, array};
use doppio_queue_ops::{
    Bottleneck, Closed, FeedQueue, FeedQueueHolder, FeedSource, PipelineReport, ProducerFailed,
    Wait,
};
use doppio_tensor::{DType, Device, Tensor};
use doppio_workspace::Workspace;

use crate::{NOW, PATIENTLY, message, op, vector};

fn queue(capacity: usize) -> FeedQueue {
    FeedQueue::builder(capacity).field(&[-1], None).build().unwrap()
}

fn drain(queue: &FeedQueue) -> Vec<i32> {
    std::iter::from_fn(|| queue.pop(PATIENTLY).unwrap())
        .map(|batch| batch[0].item().unwrap())
        .collect()
}

#[test]
fn a_bad_batch_is_refused_whole_naming_the_field() {
    let queue =
        FeedQueue::builder(2).field(&[-1, 3], DType::F32).field(&[-1], None).build().unwrap();
    let rows = Array2::<f32>::zeros((2, 3));
    let labels = Array1::<u8>::zeros(2);
    let cases: [(&[&dyn FeedSource], _); 5] = [
        (&[&rows], "expected 2 fields, found 1"),
        (&[&rows.t(), &labels], "field 0: expected shape [-1, 3], found [3, 2]"),
        (&[&rows, &rows], "field 1: expected shape [-1], found [2, 3]"),
        (&[&rows.mapv(|_| 0), &labels], "field 0: expected float32, found int32"),
        (
            &[&rows, &array![1]],
            "field 1 has a batch size of 1 (shape [1]), but field 0 has 2 (shape [2, 3])",
        ),
    ];
    for (batch, expected) in cases {
        assert_eq!(message(queue.push(batch, NOW)), expected);
    }
    assert!(queue.is_empty());

    let mut sequence = Tensor::from_array(&rows).unwrap();
    sequence.set_offsets(&[vec![0, 2]]).unwrap();
    queue.push(&[&sequence, &array![7]], NOW).unwrap();
    assert_eq!(queue.pop(NOW).unwrap().unwrap(), [sequence, vector(&[7])]);
}

#[test]
fn bad_declarations_are_refused() {
    let one = |capacity| FeedQueue::builder(capacity).field(&[], None);
    for (builder, expected) in [
        (one(0), "at least 1"),
        (one(usize::MAX), "DOPPIO_MAX_QUEUE_CAPACITY"),
        (FeedQueue::builder(1), "at least one field"),
        (one(1).field(&[-2], None), "field 1"),
        (one(1).device(Device::Cuda(999)), "cuda"),
    ] {
        assert!(
            message(builder.build()).to_lowercase().contains(&expected.to_lowercase()),
            "{expected}"
        );
    }
}

#[test]
fn each_of_a_hundred_epochs_gives_exactly_its_own_records() {
    let queue = queue(3);
    for epoch in 0..100 {
        let producer = queue.producer();
        let records = epoch * 10..epoch * 10 + epoch % 10;
        let expected = Vec::from_iter(records.clone());
        std::thread::spawn(move || {
            records.map(|value| array![value]).try_for_each(|row| producer.push(&[&row], PATIENTLY))
        });
        assert_eq!(drain(&queue), expected);
        assert!(queue.push(&[&array![0]], NOW).unwrap_err().is::<Closed>());
        queue.reopen();
    }
}

#[test]
fn reopening_discards_records_and_shuts_out_the_old_producer() {
    let queue = queue(1);
    let stale = queue.producer();
    stale.push(&[&array![1]], NOW).unwrap();
    let blocked = std::thread::spawn(move || stale.push(&[&array![2]], PATIENTLY));
    queue.reopen();
    assert!(blocked.join().unwrap().unwrap_err().is::<Closed>());
    queue.producer().push(&[&array![3]], NOW).unwrap();
    assert_eq!(drain(&queue), [3]);
}

#[test]
fn consumers_get_the_records_and_then_the_producers_error() {
    let queue = queue(4);
    let workspace = Workspace::new();
    workspace.create_blob("q").write().set(queue.reader());
    (0..2).for_each(|value| queue.push(&[&array![value]], NOW).unwrap());
    queue.close_with_error(anyhow!("bad file"));
    let dequeue = op("SafeDequeueBlobs q -> x stop num_records=3");
    workspace.run_operator_once(&dequeue).unwrap();
    assert_eq!(workspace.fetch("x").unwrap(), vector(&[0, 1]));
    assert!(
        message(workspace.run_operator_once(&dequeue))
            .ends_with("dequeue from `q`: the producer failed: bad file")
    );
    assert!(queue.pop(NOW).unwrap_err().is::<ProducerFailed>());

    queue.reopen();
    let producer = queue.producer();
    let crash = std::thread::spawn(move || producer.check(&[]).unwrap());
    assert!(message(queue.pop(PATIENTLY)).contains("panicked") && crash.join().is_err());
}

#[test]
fn it_closes_when_either_side_is_gone() {
    let reader = queue(1).reader();
    assert!(reader.is_closed());
    let producer = queue(1).producer();
    assert!(producer.push(&[&array![1]], NOW).unwrap_err().is::<Closed>());

    let (reader, producer) =
        Some(queue(1)).map(|queue| (queue.reader(), queue.producer())).unwrap();
    producer.push(&[&array![1]], NOW).unwrap();
    assert!(!reader.is_closed());
}

#[test]
fn a_holder_is_initialised_once_and_read_through() {
    let holder = FeedQueueHolder::default();
    let workspace = Workspace::new();
    workspace.create_blob("q").write().set(holder.clone());
    workspace.create_net(&crate::net("net", &["DequeueBlobs q -> x"])).unwrap();
    assert!(message(workspace.run_net("net")).contains("no feed queue yet"));
    let builder = FeedQueue::builder(1).field(&[1], None);
    holder.init_once(builder.clone()).unwrap().push(&[&array![5]], NOW).unwrap();
    assert!(message(holder.init_once(builder)).contains("already"));
    workspace.run_net("net").unwrap();
    assert_eq!(workspace.fetch("x").unwrap(), vector(&[5]));
}

#[test]
fn the_report_blames_the_side_that_is_waited_for() {
    let queue = queue(1);
    let workspace = Workspace::new();
    workspace.create_blob("q").write().set(queue.clone());
    let briefly = Wait::at_most(std::time::Duration::from_millis(5));
    assert_eq!(queue.stats().bottleneck(), None);
    assert!(queue.pop(briefly).is_err());
    assert_eq!(queue.stats().bottleneck(), Some(Bottleneck::Producer));

    queue.push(&[&array![1, 2]], NOW).unwrap();
    assert!(queue.push(&[&array![3]], Wait::at_most(3 * queue.stats().consumer_wait)).is_err());
    let report = PipelineReport::of(&workspace);
    let [stats] = report.queues() else { panic!("{report}") };
    assert_eq!((stats.enqueued, stats.dequeued, stats.bytes, stats.len), (1, 0, 8, 1));
    assert!(report.to_string().starts_with("queue `q`: 1 in, 0 out"), "{report}");
    assert!(report.to_string().ends_with("the consumer is the bottleneck\n"), "{report}");
}
