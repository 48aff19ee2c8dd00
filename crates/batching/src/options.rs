//! How to gather requests.

use std::time::Duration;

/// How a [`Batcher`](crate::Batcher) gathers requests.
#[derive(Clone, Debug)]
#[must_use]
pub struct BatchOptions {
    pub(crate) max_rows: usize,
    pub(crate) max_wait: Duration,
    pub(crate) capacity: usize,
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self { max_rows: 32, max_wait: Duration::from_millis(2), capacity: 1024 }
    }
}

impl BatchOptions {
    /// Batches of up to 32 rows, a wait of 2 ms, and room for 1,024 requests.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most rows in a batch. A request that has more runs alone.
    pub fn max_rows(self, max_rows: usize) -> Self {
        Self { max_rows, ..self }
    }

    /// How long a request waits for others to fill its batch. With zero, a batch is whatever
    /// arrived while the last one ran.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// The most requests that may wait for a batch.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }
}
