//! The causes that callers of a queue branch on.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// The cause of an error that reports a closed queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the queue is closed")]
#[non_exhaustive]
pub struct Closed;

/// What every consumer gets, after the last record, from a queue that was closed with an error.
///
/// That error is its source.
#[derive(Clone, Debug)]
pub struct ProducerFailed(pub(crate) Arc<anyhow::Error>);

impl fmt::Display for ProducerFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the producer failed")
    }
}

impl Error for ProducerFailed {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&**self.0)
    }
}
