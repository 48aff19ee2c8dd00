//! `doppio.QueueStats`

use doppio::queue::{self, Bottleneck, PipelineReport};
use pyo3::prelude::*;

use crate::workspace::PyWorkspace;

/// A queue's history. `str` gives it as one line.
#[pyclass(module = "doppio", frozen)]
pub(crate) struct QueueStats(queue::QueueStats);

impl From<&queue::QueueStats> for QueueStats {
    fn from(stats: &queue::QueueStats) -> Self {
        Self(stats.clone())
    }
}

#[pymethods]
impl QueueStats {
    /// What reports call the queue.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// The records that it can hold.
    #[getter]
    fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// The records that it holds now.
    #[getter]
    fn length(&self) -> usize {
        self.0.len
    }

    /// The records that a new one found ahead of it, on average.
    #[getter]
    fn mean_length(&self) -> f64 {
        self.0.mean_len
    }

    /// The records that went in.
    #[getter]
    fn enqueued(&self) -> u64 {
        self.0.enqueued
    }

    /// The records that came out.
    #[getter]
    fn dequeued(&self) -> u64 {
        self.0.dequeued
    }

    /// The size of the tensors that went in.
    #[getter]
    fn bytes(&self) -> u64 {
        self.0.bytes
    }

    /// How long producers waited for room.
    #[getter]
    fn producer_wait_seconds(&self) -> f64 {
        self.0.producer_wait.as_secs_f64()
    }

    /// How long consumers waited for records.
    #[getter]
    fn consumer_wait_seconds(&self) -> f64 {
        self.0.consumer_wait.as_secs_f64()
    }

    /// The slower side: `"producer"`, `"consumer"` or `None`.
    #[getter]
    fn bottleneck(&self) -> Option<&'static str> {
        self.0.bottleneck().map(|side| match side {
            Bottleneck::Producer => "producer",
            Bottleneck::Consumer => "consumer",
        })
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// The stats of every queue that a workspace sees.
#[pyfunction]
pub(crate) fn queue_stats(py: Python, workspace: &PyWorkspace) -> Vec<QueueStats> {
    py.detach(|| PipelineReport::of(&workspace.0).queues().iter().map(QueueStats::from).collect())
}
