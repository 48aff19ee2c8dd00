use std::time::Duration;

use anyhow::Result;
use doppio_blob::Blob;
use doppio_queue_ops::{
    BlobsQueue, CancelToken, Cancelled, Closed, RebatchingQueue, TimedOut, Wait,
};
use doppio_tensor::Tensor;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::NOW;

/// What the test needs of a queue. A pop gives nothing at the end.
trait Queue: Sync {
    fn put(&self, value: u32, wait: Wait) -> Result<()>;
    fn take(&self, at_most: usize, wait: Wait) -> Result<Vec<u32>>;
    fn end(&self);
}

impl Queue for BlobsQueue {
    fn put(&self, value: u32, wait: Wait) -> Result<()> {
        self.push(&mut [Blob::new(value)], wait)
    }

    fn take(&self, _: usize, wait: Wait) -> Result<Vec<u32>> {
        let mut record = [Blob::default()];
        Ok(if self.pop(&mut record, wait)? { vec![*record[0].get()?] } else { Vec::new() })
    }

    fn end(&self) {
        self.close();
    }
}

impl Queue for RebatchingQueue {
    fn put(&self, value: u32, wait: Wait) -> Result<()> {
        self.push_row(&[&Tensor::scalar(value)], wait)
    }

    fn take(&self, at_most: usize, wait: Wait) -> Result<Vec<u32>> {
        let mut batch = [Tensor::default()];
        Ok(if self.pop(at_most, &mut batch, wait)? > 0 {
            batch[0].data()?.to_vec()
        } else {
            Vec::new()
        })
    }

    fn end(&self) {
        self.close();
    }
}

const ROUNDS: u32 = 200;

/// One producer's or consumer's life: the values that it moved.
fn work(queue: &dyn Queue, id: u32, seed: u64, tokens: &[CancelToken]) -> Vec<u32> {
    let mut random = SmallRng::seed_from_u64(seed + u64::from(id));
    let mut moved = Vec::new();
    for value in id * ROUNDS..(id + 1) * ROUNDS {
        let timeout =
            random.random_bool(0.1).then(|| Duration::from_micros(random.random_range(0..200)));
        let wait = Wait::until_cancelled(&tokens[id as usize]).with_timeout(timeout);
        let outcome = match id % 2 {
            0 => queue.put(value, wait).map(|()| vec![value]),
            _ => queue.take(random.random_range(1..4), wait),
        };
        match outcome {
            Ok(values) => moved.extend(values),
            Err(error) => {
                assert!(error.is::<Closed>() || error.is::<Cancelled>() || error.is::<TimedOut>())
            }
        }
        if random.random_bool(0.002) {
            tokens[random.random_range(0..tokens.len())].cancel();
        }
        if random.random_bool(0.0003) {
            queue.end();
        }
    }
    // The first to finish releases the rest, who may have nobody left to wait for.
    if !tokens[id as usize].is_cancelled() {
        queue.end();
    }
    moved
}

fn stress(queue: &dyn Queue, threads: u32, seed: u64) -> usize {
    // The first producer and consumer are never cancelled, so one of them gets to finish.
    let tokens: Vec<_> = (0..threads)
        .map(|id| if id < 2 { CancelToken::never() } else { CancelToken::new() })
        .collect();
    let [mut sent, mut received] = [Vec::new(), Vec::new()];
    std::thread::scope(|scope| {
        let tokens = &tokens;
        let workers: Vec<_> = (0..threads)
            .map(|id| scope.spawn(move || work(queue, id, seed << 8, tokens)))
            .collect();
        for (id, worker) in workers.into_iter().enumerate() {
            [&mut sent, &mut received][id % 2].extend(worker.join().unwrap());
        }
    });
    received.extend(std::iter::from_fn(|| queue.take(1, NOW).unwrap().pop()));
    received.sort_unstable();
    assert_eq!(sent, received, "seed {seed}");
    sent.len()
}

#[test]
fn random_closes_cancels_and_timeouts_lose_and_repeat_no_record() {
    let mut records = 0;
    for seed in 0..40 {
        let mut random = SmallRng::seed_from_u64(seed);
        let capacity = random.random_range(1..20);
        let threads = random.random_range(2..13);
        records += stress(&BlobsQueue::new("q", capacity, 1).unwrap(), threads, seed);
        records += stress(&RebatchingQueue::new("q", capacity, 1).unwrap(), threads, seed);
    }
    assert!(records > 5000, "only {records} records moved");
}
