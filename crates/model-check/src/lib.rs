//! Runs the real queue, cancellation, blob-lock and compute-pool code through many thread schedules.
//!
//! That code takes its primitives from `crate::sync`. This crate compiles the same files against a
//! `sync` made of [shuttle](https://docs.rs/shuttle)'s, so nothing else needs a second build. A
//! deadlock, lost wake-up or failed assertion prints the schedule that replays it.
#![cfg(test)]
#![deny(unsafe_code)]
#![allow(
    dead_code,
    unreachable_pub,
    unused_imports,
    reason = "only part of the borrowed code is used"
)]
#![allow(clippy::mutable_key_type, reason = "a handle is ordered by its address")]

extern crate self as doppio_blob;
extern crate self as doppio_net;

#[path = "../../queue-ops/src/error.rs"]
mod error;
#[path = "../../blob/src/handle.rs"]
mod handle;
#[path = "../../threads/src/partition.rs"]
mod partition;
#[path = "../../queue-ops/src/ring.rs"]
mod ring;
#[path = "../../net/src/wait/mod.rs"]
mod wait;
#[path = "../../net/src/wiring.rs"]
mod wiring;
#[path = "../../threads/src/workers.rs"]
#[allow(unsafe_code, reason = "a worker borrows the job from the caller's stack")]
mod workers;

mod locks;
mod pool;
mod queues;
mod sync;

use handle::{BlobHandle, BlobRead, BlobWrite};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};
use wait::Signal;

type Blob = u32;

/// Explores uniformly random schedules, and then ones with a few preemptions at random points.
fn explore(scenario: impl Fn() + Copy + Send + Sync + 'static) {
    const SCHEDULES: usize = 300;
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), Config::new()).run(scenario);
    Runner::new(PctScheduler::new_from_seed(1, 3, SCHEDULES), Config::new()).run(scenario);
}
