//! The handle of a thread that fills a feed queue.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use doppio_net::Wait;

use super::{FeedSource, Writer};
use crate::ring::Epoch;

/// Pushes one epoch into a [`FeedQueue`](super::FeedQueue), and closes it when dropped: with an error, in a panic.
///
/// After the queue is reopened, it can neither push nor close.
#[derive(Debug)]
#[must_use = "dropping it closes the queue"]
pub struct Producer {
    pub(super) writer: Arc<Writer>,
    pub(super) epoch: Epoch,
}

impl Producer {
    /// As [`FeedQueue::check`](super::FeedQueue::check).
    pub fn check(&self, batch: &[&dyn FeedSource]) -> Result<()> {
        self.writer.layout.check(batch)
    }

    /// As [`FeedQueue::push`](super::FeedQueue::push).
    pub fn push(&self, batch: &[&dyn FeedSource], wait: Wait) -> Result<()> {
        self.writer.push(self.epoch, batch, wait)
    }

    /// Closes the queue now. An error reaches consumers after the last batch.
    pub fn finish(&self, outcome: Result<()>) {
        self.writer.queue.channel().close_epoch(self.epoch, outcome.err());
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.finish(if std::thread::panicking() { Err(anyhow!("it panicked")) } else { Ok(()) });
    }
}
