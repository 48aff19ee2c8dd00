//! A feed queue that is declared after the net that reads it.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};

use super::{FeedQueue, FeedQueueBuilder};

/// A place for a [`FeedQueue`] that is declared later, once. The dequeue operators read through it.
///
/// Clones refer to the same place.
#[derive(Clone, Debug, Default)]
pub struct FeedQueueHolder(Arc<OnceLock<FeedQueue>>);

impl FeedQueueHolder {
    /// Builds the queue. A second call is an error.
    pub fn init_once(&self, builder: FeedQueueBuilder) -> Result<&FeedQueue> {
        let queue = builder.build()?;
        let _fork = doppio_process::delay_fork();
        ensure!(self.0.set(queue).is_ok(), "the holder already has a feed queue");
        self.get()
    }

    /// The queue, or an error if there is none yet.
    pub fn get(&self) -> Result<&FeedQueue> {
        self.0.get().context("the holder has no feed queue yet")
    }
}
