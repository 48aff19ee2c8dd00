//! Records through a blob queue, beside the same through `crossbeam-channel`, and through a plan.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use doppio::blob::Blob;
use doppio::prelude::*;
use doppio::queue::{BlobsQueue, Wait};

const RECORDS: usize = 100_000;
const CAPACITY: usize = 64;
const PAYLOAD: [f32; 16] = [1.0; 16];

/// Runs `pairs` producers and as many consumers, each for its share of the records.
fn pump(pairs: usize, produce: impl Fn(usize) + Sync, consume: impl Fn(usize) + Sync) {
    std::thread::scope(|scope| {
        for _ in 0..pairs {
            scope.spawn(|| produce(RECORDS / pairs));
            scope.spawn(|| consume(RECORDS / pairs));
        }
    });
}

fn write(blob: &mut Blob) {
    blob.tensor_mut().assign(&[PAYLOAD.len()], &PAYLOAD).unwrap();
}

fn read(blob: &Blob) {
    black_box(blob.tensor().unwrap().data::<f32>().unwrap()[0]);
}

fn blobs_queue(pairs: usize) {
    let queue = BlobsQueue::new("queue", CAPACITY, 1).unwrap();
    let produce = |count| {
        let mut record = [Blob::default()];
        for _ in 0..count {
            write(&mut record[0]);
            queue.push(&mut record, Wait::forever()).unwrap();
        }
    };
    pump(pairs, produce, |count| {
        let mut record = [Blob::default()];
        for _ in 0..count {
            queue.pop(&mut record, Wait::forever()).unwrap();
            read(&record[0]);
        }
    });
}

/// With `recycle`, a second channel takes the buffers back, as a blob queue does by itself.
fn channel(pairs: usize, recycle: bool) {
    let (sender, receiver) = crossbeam_channel::bounded(CAPACITY);
    let (give_back, take_back) = crossbeam_channel::bounded::<Blob>(CAPACITY + 2 * pairs);
    let produce = |count| {
        for _ in 0..count {
            let mut blob = recycle.then(|| take_back.try_recv().ok()).flatten().unwrap_or_default();
            write(&mut blob);
            sender.send(blob).unwrap();
        }
    };
    pump(pairs, produce, |count| {
        for blob in receiver.iter().take(count) {
            read(&blob);
            if recycle {
                give_back.try_send(blob).ok();
            }
        }
    });
}

fn plan(pairs: usize) -> PlanDef {
    let source = |op_type, output: &str| OperatorDef::new(op_type, OperatorDef::NO_BLOBS, [output]);
    let init = NetDef::new("init")
        .with_op(source("CreateBlobsQueue", "queue").with_arg("capacity", CAPACITY));
    let mut nets = Vec::new();
    for pair in 0..pairs {
        let (sent, taken) = (format!("sent{pair}"), format!("taken{pair}"));
        let producer = NetDef::new(&sent)
            .with_op(source("ConstantFill", &sent).with_arg("shape", [PAYLOAD.len()]))
            .with_op(OperatorDef::new("EnqueueBlobs", ["queue", &sent], [&sent]));
        nets.extend([
            producer,
            NetDef::new(&taken).with_op(OperatorDef::new("DequeueBlobs", ["queue"], [&taken])),
        ]);
    }
    let step = |net: &NetDef| ExecutionStep::new(net.name()).with_nets([net.name()]);
    let substep = nets.iter().map(|net| step(net).with_iterations((RECORDS / pairs) as i64));
    let all = ExecutionStep::new("pump").with_substeps(substep).concurrent();
    PlanDef::new("queue").with_nets(nets).with_step(step(&init)).with_step(all).with_net(init)
}

fn hand_over(c: &mut Criterion) {
    let mut group = c.benchmark_group("hand-over");
    group.throughput(Throughput::Elements(RECORDS as u64)).sample_size(20);
    for pairs in [1, 2] {
        let id = |name| BenchmarkId::new(name, format!("{pairs} to {pairs}"));
        group.bench_function(id("BlobsQueue"), |b| b.iter(|| blobs_queue(pairs)));
        group.bench_function(id("crossbeam-channel"), |b| b.iter(|| channel(pairs, false)));
        group.bench_function(id("crossbeam-channel, recycling"), |b| {
            b.iter(|| channel(pairs, true))
        });
        let (workspace, plan) = (Workspace::new(), plan(pairs));
        group.bench_function(id("plan"), |b| b.iter(|| workspace.run_plan(&plan).unwrap()));
    }
    group.finish();
}

criterion_group!(benches, hand_over);
criterion_main!(benches);
