//! `doppio.QueueStats`

use doppio::queue::{self, Bottleneck, PipelineReport};
use pyo3::prelude::*;

use crate::workspace::PyWorkspace;

/// A queue's history. `str` gives it as one line.
#[pyclass(module = "doppio", frozen, get_all)]
pub(crate) struct QueueStats {
    name: String,
    capacity: usize,
    /// The records that it holds now.
    size: usize,
    /// The records that a new one found ahead of it, on average.
    mean_size: f64,
    enqueued: u64,
    dequeued: u64,
    /// The size of the tensors that went in.
    bytes: u64,
    /// Seconds that producers waited for room.
    producer_wait: f64,
    /// Seconds that consumers waited for records.
    consumer_wait: f64,
    /// `"producer"`, `"consumer"` or `None`.
    bottleneck: Option<&'static str>,
    summary: String,
}

impl From<&queue::QueueStats> for QueueStats {
    fn from(stats: &queue::QueueStats) -> Self {
        Self {
            name: stats.name.clone(),
            capacity: stats.capacity,
            size: stats.len,
            mean_size: stats.mean_len,
            enqueued: stats.enqueued,
            dequeued: stats.dequeued,
            bytes: stats.bytes,
            producer_wait: stats.producer_wait.as_secs_f64(),
            consumer_wait: stats.consumer_wait.as_secs_f64(),
            bottleneck: stats.bottleneck().map(|side| match side {
                Bottleneck::Producer => "producer",
                Bottleneck::Consumer => "consumer",
            }),
            summary: stats.to_string(),
        }
    }
}

#[pymethods]
impl QueueStats {
    fn __repr__(&self) -> &str {
        &self.summary
    }
}

/// The stats of every queue that a workspace sees.
#[pyfunction]
pub(crate) fn queue_stats(py: Python, workspace: &PyWorkspace) -> Vec<QueueStats> {
    py.detach(|| PipelineReport::of(&workspace.0).queues().iter().map(QueueStats::from).collect())
}
