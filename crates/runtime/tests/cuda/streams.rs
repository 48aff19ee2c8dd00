//! Each thread has its own stream. The emulator runs work only when it is waited for, so these
//! tests read the later stream first: without the wait between streams they get stale data.

use std::thread::scope;

use doppio::function::{BoundFunction, FuncConfig};
use doppio::prelude::*;
use doppio::queue::{FeedQueue, Wait};

use crate::{GPU, device_of, feed, floats, net_on, values};

fn squared(x: &Tensor) -> Tensor {
    let (mut function, mut y) =
        (BoundFunction::new("Sqr", GPU, &FuncConfig::new()).unwrap(), Tensor::default());
    function.calc_into(&[x.into()], &mut [&mut y]).unwrap();
    y
}

fn on_another_stream<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
#[ignore = "needs a GPU"]
fn a_read_follows_a_write_on_another_stream() {
    let y = squared(&floats(&[3.0; 7]).to_device(GPU).unwrap());
    assert_eq!(on_another_stream(|| values(&squared(&y))), [81.0; 7]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_write_follows_a_read_on_another_stream() {
    let mut x = floats(&[3.0]).to_device(GPU).unwrap();
    assert_eq!(values(&x), [3.0]);
    let y = squared(&x);
    on_another_stream(|| {
        x.copy_from(&floats(&[5.0])).unwrap();
        assert_eq!(values(&x), [5.0]);
    });
    assert_eq!(values(&y), [9.0]);
}

#[test]
#[ignore = "needs a GPU"]
fn freed_memory_is_reused_only_after_its_last_reader() {
    // A size that no other test has, so that the other stream gets this very block.
    let [threes, fives] = [3.0, 5.0].map(|value| floats(&vec![value; 700_001]));
    let x = threes.to_device(GPU).unwrap();
    assert_eq!(values(&x)[0], 3.0);
    let y = squared(&x);
    drop(x);
    on_another_stream(|| assert_eq!(values(&fives.to_device(GPU).unwrap())[0], 5.0));
    assert!(values(&y).iter().all(|&y| y == 9.0));
}

#[test]
#[ignore = "needs a GPU"]
fn the_host_waits_for_copies_to_and_from_pinned_memory() {
    let mut pinned = floats(&[3.0]).to_device(Device::Pinned).unwrap();
    let x = pinned.to_device(GPU).unwrap();
    pinned.data_mut::<f32>().unwrap()[0] = 5.0;
    pinned.copy_from(&squared(&x)).unwrap();
    assert_eq!(pinned.data::<f32>().unwrap(), [9.0]);
}

#[test]
#[ignore = "needs a GPU"]
fn large_tensors_survive_staging_and_every_device() {
    let original = Vec::from_iter((0..2_500_000).map(|value| value as f32));
    let devices = (0..doppio::cuda::device_count() as u16).map(Device::Cuda);
    let moved = devices.fold(floats(&original), |tensor, device| tensor.to_device(device).unwrap());
    assert!(values(&moved) == original);
}

#[test]
#[ignore = "needs a GPU"]
fn feed_and_blob_queues_carry_batches_in_stream_order() {
    const BATCHES: usize = 100;
    for place in [Device::Pinned, GPU] {
        let (workspace, queue) =
            (Workspace::new(), FeedQueue::builder(2).field(&[1], DType::F32).device(place));
        let queue = queue.build().unwrap();
        workspace.create_blob("fed").write().set(queue.reader());
        feed(&workspace, "sum", &floats(&[0.0]));
        let create =
            "op { type: 'CreateBlobsQueue' output: 'passed' arg { name: 'capacity' i: 2 } }";
        workspace.run_net_once(&net_on(GPU, create)).unwrap();
        let first = "op { type: 'DequeueBlobs' input: 'fed' output: 'batch' }
            op { type: 'Copy' input: 'batch' output: 'x' }
            op { type: 'Sqr' input: 'x' output: 'square' }
            op { type: 'EnqueueBlobs' input: ['passed', 'square'] output: 'square' }";
        let second = "op { type: 'DequeueBlobs' input: 'passed' output: 'term' }
            op { type: 'Add' input: ['sum', 'term'] output: 'sum' }";
        scope(|scope| {
            for (name, text) in [("first", first), ("second", second)] {
                let (net, workspace) = (net_on(GPU, text).with_name(name), &workspace);
                workspace.create_net(&net).unwrap();
                scope.spawn(move || (0..BATCHES).for_each(|_| workspace.run_net(name).unwrap()));
            }
            for batch in 0..BATCHES {
                queue.push(&[&floats(&[batch as f32])], Wait::forever()).unwrap();
            }
        });
        assert_eq!([device_of(&workspace, "batch"), device_of(&workspace, "term")], [place, GPU]);
        let expected: usize = (0..BATCHES).map(|batch| batch * batch).sum();
        assert_eq!(values(&workspace.fetch("sum").unwrap()), [expected as f32]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_chains_of_a_parallel_net_are_ordered() {
    let branch = |n| {
        format!(
            "op {{ type: 'Scale' input: 'x' output: 'a{n}' arg {{ name: 'scale' f: {n} }} }}
             op {{ type: 'Negative' input: 'a{n}' output: 'b{n}' }}"
        )
    };
    let branches = String::from_iter((1..=4).map(branch));
    let join = "op { type: 'Sum' input: ['b1', 'b2', 'b3', 'b4'] output: 'y' }";
    let workspace = Workspace::new();
    workspace.create_blob("x");
    workspace
        .create_net(&net_on(GPU, &format!("type: 'dag' num_workers: 4 {branches} {join}")))
        .unwrap();
    for x in (0..200).map(|x| x as f32) {
        feed(&workspace, "x", &floats(&[x; 3]));
        workspace.run_net("net").unwrap();
        assert_eq!(values(&workspace.fetch("y").unwrap()), [-10.0 * x; 3]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn arrays_of_either_layout_are_fed() {
    let matrix = doppio::tensor::ndarray::array![[1.0f32, 2.0], [3.0, 4.0]];
    for place in [Device::Pinned, GPU] {
        let queue = FeedQueue::builder(1).field(&[2, 2], DType::F32).device(place).build().unwrap();
        for (view, expected) in
            [(matrix.view(), [1.0, 2.0, 3.0, 4.0]), (matrix.t(), [1.0, 3.0, 2.0, 4.0])]
        {
            queue.push(&[&view], Wait::forever()).unwrap();
            let batch = queue.pop(Wait::forever()).unwrap().unwrap();
            assert_eq!((batch[0].device(), values(&batch[0])), (place, expected.to_vec()));
        }
    }
}
