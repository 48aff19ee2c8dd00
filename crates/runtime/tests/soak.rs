//! Memory stays flat over a long run. It has a process of its own, whose size it reads.
#![cfg(target_os = "linux")]

use doppio::prelude::*;
use doppio::queue::{FeedQueue, Wait};

/// One byte a record, or 500 a thread, would exceed it.
const ALLOWED_GROWTH: usize = 900_000;

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    1024 * field.trim_end_matches("kB").trim().parse::<usize>().unwrap()
}

fn assert_flat(what: &str, rounds: usize, mut round: impl FnMut()) {
    (0..rounds / 10).for_each(|_| round());
    let before = resident_bytes();
    (0..rounds).for_each(|_| round());
    let after = resident_bytes();
    println!("{what}: {before} bytes before, {after} after");
    assert!(after <= before + ALLOWED_GROWTH, "{what}: grew from {before} to {after} bytes");
}

/// Each run makes a queue and two threads, which pass ten records through it and add them up.
const PLAN: &str = "
    network {
        name: 'start'
        op { type: 'CreateBlobsQueue' output: 'queue' arg { name: 'capacity' i: 4 } }
        op { type: 'ConstantFill' output: 'sum' }
    }
    network {
        name: 'produce'
        op { type: 'ConstantFill' output: 'one' arg { name: 'value' f: 1 } }
        op { type: 'EnqueueBlobs' input: ['queue', 'one'] output: 'one' }
    }
    network {
        name: 'consume'
        op { type: 'DequeueBlobs' input: 'queue' output: 'term' }
        op { type: 'Add' input: ['sum', 'term'] output: 'sum' }
    }
    execution_step { network: 'start' }
    execution_step {
        concurrent_substeps: true
        substep { network: 'produce' num_iter: 10 create_workspace: true }
        substep { network: 'consume' num_iter: 10 }
    }";

#[test]
fn a_million_records_and_thousands_of_threads_leave_nothing_behind() {
    let queue = FeedQueue::builder(256).field(&[-1], DType::U8).build().unwrap();
    let records = [1, 30, 500].map(|len| Tensor::zeros(DType::U8, &[len]).unwrap());
    let mut batch = [Tensor::default()];
    assert_flat("1,000,000 records from 2,000 threads", 2000, || {
        let sent = || records.iter().cycle().take(500);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                sent().for_each(|record| queue.push(&[record], Wait::forever()).unwrap())
            });
            for record in sent() {
                assert!(queue.pop_into(&mut batch, Wait::forever()).unwrap());
                assert_eq!(batch[0].len(), record.len());
            }
        });
    });

    let (workspace, plan) = (Workspace::new(), PlanDef::from_text(PLAN).unwrap());
    assert_flat("1,000 plans with 2,000 threads", 1000, || {
        workspace.run_plan(&plan).unwrap();
        assert_eq!(workspace.fetch("sum").unwrap().item::<f32>().unwrap(), 10.0);
    });
}
