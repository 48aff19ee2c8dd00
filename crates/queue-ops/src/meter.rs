//! Counting what passes through a queue, and timing its waits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use doppio_blob::Blob;
use doppio_tensor::Tensor;

use crate::QueueStats;
use crate::channel::Record;
use crate::ring::Ring;

/// Measuring the fill reads the consumers' cache line, so it is done for a sample of the pushes.
const PUSHES_PER_SAMPLE: u64 = 17;

#[derive(Default)]
pub(crate) struct Meter {
    pushes: CachePadded<Pushes>,
    pub(crate) producers: CachePadded<Stopwatch>,
    pub(crate) consumers: CachePadded<Stopwatch>,
}

#[derive(Default)]
struct Pushes {
    records: AtomicU64,
    bytes: AtomicU64,
    sampled_fill: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Stopwatch {
    nanoseconds: AtomicU64,
}

impl Stopwatch {
    pub(crate) fn time<T>(&self, wait: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = wait();
        self.nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        result
    }

    fn total(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Relaxed))
    }
}

impl Meter {
    /// Is called under the producers' lock, so it needs no atomic additions.
    #[inline]
    pub(crate) fn count_push(&self, record: &[Blob], ring: &Ring<Record>) {
        let add = |total: &AtomicU64, amount: usize| {
            total.store(total.load(Relaxed).wrapping_add(amount as u64), Relaxed);
        };
        let Pushes { records, bytes, sampled_fill } = &*self.pushes;
        if records.load(Relaxed).is_multiple_of(PUSHES_PER_SAMPLE) {
            add(sampled_fill, ring.len());
        }
        add(records, 1);
        add(bytes, record.iter().filter_map(Blob::downcast_ref).map(Tensor::size_bytes).sum());
    }

    pub(crate) fn read(&self, name: &str, ring: &Ring<Record>) -> QueueStats {
        let Pushes { records, bytes, sampled_fill } = &*self.pushes;
        let samples = records.load(Relaxed).div_ceil(PUSHES_PER_SAMPLE).max(1);
        QueueStats {
            name: name.to_owned(),
            capacity: ring.capacity(),
            len: ring.len(),
            mean_len: sampled_fill.load(Relaxed) as f64 / samples as f64,
            enqueued: records.load(Relaxed),
            dequeued: ring.popped(),
            bytes: bytes.load(Relaxed),
            producer_wait: self.producers.total(),
            consumer_wait: self.consumers.total(),
        }
    }
}
