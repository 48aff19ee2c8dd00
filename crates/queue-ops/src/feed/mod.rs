//! The queue through which arrays enter a net.

mod holder;
mod layout;
mod producer;
mod source;

use std::sync::Arc;

use anyhow::{Context, Error, Result};
use doppio_net::Wait;
use doppio_tensor::{Device, Tensor};
pub use holder::FeedQueueHolder;
pub use layout::FeedQueueBuilder;
pub use producer::Producer;
pub use source::FeedSource;

use crate::channel::Call;
use crate::ring::Epoch;
use crate::{BlobsQueue, QueueStats};

/// A bounded FIFO of batches, each checked against declared fields and then copied once.
///
/// Clones refer to the same queue. It closes once nothing is left that could push, or nothing that
/// could pop. The [crate's example](crate) shows it in use.
#[derive(Clone, Debug)]
pub struct FeedQueue {
    writer: Arc<Writer>,
    reader: BlobsQueue,
}

#[derive(Debug)]
struct Writer {
    layout: FeedQueueBuilder,
    queue: BlobsQueue,
}

impl FeedQueue {
    /// Starts to declare a queue of up to `capacity` batches.
    pub fn builder(capacity: usize) -> FeedQueueBuilder {
        FeedQueueBuilder { name: "feed".into(), capacity, device: Device::Cpu, fields: Vec::new() }
    }

    fn new(layout: FeedQueueBuilder) -> Result<Self> {
        let reader = BlobsQueue::copying(&layout.name, layout.capacity, layout.fields.len())?;
        Ok(Self { writer: Arc::new(Writer { layout, queue: reader.twin() }), reader })
    }

    /// The handle to store in a blob, for the dequeue operators to read.
    pub fn reader(&self) -> BlobsQueue {
        self.reader.clone()
    }

    /// A handle for a thread that pushes one epoch and then closes the queue.
    pub fn producer(&self) -> Producer {
        Producer { writer: Arc::clone(&self.writer), epoch: self.reader.channel().ring.epoch() }
    }

    /// Fails if [`push`](Self::push) would refuse the batch for its counts, shapes or types.
    pub fn check(&self, batch: &[&dyn FeedSource]) -> Result<()> {
        self.writer.layout.check(batch)
    }

    /// Checks a batch, copies it into recycled buffers and waits for room.
    ///
    /// # Errors
    /// If [`check`](Self::check) fails or `wait` ends; and with the cause [`Closed`](crate::Closed)
    /// once the queue is closed.
    pub fn push(&self, batch: &[&dyn FeedSource], wait: Wait) -> Result<()> {
        self.writer.push(self.reader.channel().ring.epoch(), batch, wait)
    }

    /// Waits for a batch. Gives `None` once the queue is closed and empty.
    ///
    /// # Errors
    /// If `wait` ends; and with the cause [`ProducerFailed`](crate::ProducerFailed), in place of
    /// `None`, if the queue was closed with an error.
    pub fn pop(&self, wait: Wait) -> Result<Option<Vec<Tensor>>> {
        let mut batch: Vec<_> = (0..self.field_count()).map(|_| Tensor::default()).collect();
        Ok(self.pop_into(&mut batch, wait)?.then_some(batch))
    }

    /// Like [`pop`](Self::pop), but swaps with `batch`, whose buffers later pushes reuse.
    pub fn pop_into(&self, batch: &mut [Tensor], wait: Wait) -> Result<bool> {
        let channel = self.reader.channel();
        channel.check_fields(batch.len())?;
        channel.pop_with(channel.call(wait, &channel.popping), |slot| {
            for (blob, tensor) in slot.iter_mut().zip(&mut *batch) {
                std::mem::swap(blob.tensor_mut(), tensor);
            }
        })
    }

    /// Refuses further pushes and wakes all who wait. Queued batches can still be popped.
    pub fn close(&self) {
        self.reader.close();
    }

    /// Like [`close`](Self::close), but after the last batch consumers get
    /// [`ProducerFailed`](crate::ProducerFailed).
    pub fn close_with_error(&self, error: Error) {
        self.reader.close_with_error(error);
    }

    /// Starts a new epoch, open and empty. For calls and producers from before, it stays closed.
    ///
    /// In the child of a fork, this makes an inherited queue the child's own.
    pub fn reopen(&self) {
        self.reader.channel().reopen();
    }

    /// Whether it is closed. It may still hold batches.
    pub fn is_closed(&self) -> bool {
        self.reader.is_closed()
    }

    /// The batches that it holds.
    pub fn len(&self) -> usize {
        self.reader.len()
    }

    /// Whether it holds no batch.
    pub fn is_empty(&self) -> bool {
        self.reader.is_empty()
    }

    /// The batches that it can hold.
    pub fn capacity(&self) -> usize {
        self.reader.capacity()
    }

    /// The arrays in each batch.
    pub fn field_count(&self) -> usize {
        self.reader.field_count()
    }

    /// What has passed through it, and who waited.
    pub fn stats(&self) -> QueueStats {
        self.reader.stats()
    }
}

impl Writer {
    fn push(&self, epoch: Epoch, batch: &[&dyn FeedSource], wait: Wait) -> Result<()> {
        let channel = self.queue.channel();
        let call = Call { epoch, wait, reason: &channel.pushing };
        self.layout.check(batch)?;
        call.require(!channel.ring.is_closed(epoch))?;
        channel.push_copy(call, |record| {
            record.iter_mut().zip(batch).enumerate().try_for_each(|(index, (blob, source))| {
                let copied = source.copy_into(blob.tensor_mut(), self.layout.device);
                copied.with_context(|| format!("field {index}"))
            })
        })
    }
}
