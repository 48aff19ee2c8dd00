//! What passes through queues, and which side waits.

use std::fmt;
use std::time::Duration;

use doppio_workspace::Workspace;

use crate::RebatchingQueue;
use crate::operators::readable_queue;

/// A queue's history. It prints as one line.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueueStats {
    /// The queue's name.
    pub name: String,
    /// The records that it can hold.
    pub capacity: usize,
    /// The records that it holds now.
    pub len: usize,
    /// The records that a new one found ahead of it, on average.
    pub mean_len: f64,
    /// The records that went in.
    pub enqueued: u64,
    /// The records that came out.
    pub dequeued: u64,
    /// The size of the tensors that went in.
    pub bytes: u64,
    /// The finished waits for room, of all producers together.
    pub producer_wait: Duration,
    /// The finished waits for records, of all consumers together.
    pub consumer_wait: Duration,
}

/// The side of a queue that holds up the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bottleneck {
    /// Consumers find the queue empty.
    Producer,
    /// Producers find the queue full.
    Consumer,
}

impl QueueStats {
    /// The side that the other waited for: over a millisecond, and over twice as long as it did.
    pub fn bottleneck(&self) -> Option<Bottleneck> {
        let dominates =
            |wait: Duration, other: Duration| wait > Duration::from_millis(1).max(2 * other);
        if dominates(self.consumer_wait, self.producer_wait) {
            Some(Bottleneck::Producer)
        } else {
            dominates(self.producer_wait, self.consumer_wait).then_some(Bottleneck::Consumer)
        }
    }
}

impl fmt::Display for QueueStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name, capacity, mean_len, enqueued, dequeued, producer_wait, consumer_wait, ..
        } = self;
        let megabytes = self.bytes as f64 / 1e6;
        let slower = match self.bottleneck() {
            Some(Bottleneck::Producer) => "the producer",
            Some(Bottleneck::Consumer) => "the consumer",
            None => "neither side",
        };
        write!(
            f,
            "queue `{name}`: {enqueued} in, {dequeued} out, {megabytes:.1} MB, mean fill \
             {mean_len:.1} of {capacity}; producers waited {producer_wait:.1?} and consumers \
             {consumer_wait:.1?}: {slower} is the bottleneck"
        )
    }
}

/// The stats of every queue that a workspace sees. It prints as one line a queue.
#[derive(Clone, Debug)]
pub struct PipelineReport(Vec<QueueStats>);

impl PipelineReport {
    /// Reads the queues now. Each is named after its blob.
    pub fn of(workspace: &Workspace) -> Self {
        let stats_of = |name: String| {
            let handle = workspace.find_blob(&name)?;
            let blob = handle.read();
            let stats = match blob.downcast_ref::<RebatchingQueue>() {
                Some(queue) => queue.stats(),
                None => readable_queue(&blob).ok()?.stats(),
            };
            Some(QueueStats { name, ..stats })
        };
        Self(workspace.blob_names().into_iter().filter_map(stats_of).collect())
    }

    /// The queues, sorted by name.
    pub fn queues(&self) -> &[QueueStats] {
        &self.0
    }
}

impl fmt::Display for PipelineReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|stats| writeln!(f, "{stats}"))
    }
}
