//! The queue of records of blobs, on which the other two are built.

use std::fmt;
use std::sync::Arc;

use anyhow::{Error, Result};
use doppio_blob::Blob;
use doppio_net::Wait;

use crate::QueueStats;
use crate::channel::{Channel, Kind};

/// A bounded FIFO of records, each a fixed number of blobs of any type.
///
/// Records move by swapping, so nothing is copied and buffers are reused. Clones refer to the
/// same queue.
///
/// ```
/// use doppio_queue_ops::{Blob, BlobsQueue, Wait};
///
/// let queue = BlobsQueue::new("words", 8, 1)?;
/// queue.push(&mut [Blob::new("hello")], Wait::forever())?;
/// queue.close();
///
/// let mut record = [Blob::default()];
/// assert!(queue.pop(&mut record, Wait::forever())?);
/// assert_eq!(*record[0].get::<&str>()?, "hello");
/// assert!(!queue.pop(&mut record, Wait::forever())?);
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct BlobsQueue(Arc<CloseOnDrop>);

struct CloseOnDrop(Arc<Channel>);

impl BlobsQueue {
    /// An open queue of up to `capacity` records of `fields` blobs. Messages call it `name`.
    pub fn new(name: &str, capacity: usize, fields: usize) -> Result<Self> {
        Channel::new(name, capacity, fields, Kind::Swapping).map(Self::around)
    }

    pub(crate) fn copying(name: &str, capacity: usize, fields: usize) -> Result<Self> {
        Channel::new(name, capacity, fields, Kind::Copying).map(Self::around)
    }

    fn around(channel: Arc<Channel>) -> Self {
        Self(Arc::new(CloseOnDrop(channel)))
    }

    /// A second family of handles. The queue closes when either family is gone.
    pub(crate) fn twin(&self) -> Self {
        Self::around(Arc::clone(&self.0.0))
    }

    #[inline]
    pub(crate) fn channel(&self) -> &Channel {
        &self.0.0
    }

    /// Waits for room, and swaps `record` with an old one whose buffers can be reused.
    ///
    /// As in Caffe2, a closed queue takes records while it has room.
    ///
    /// # Errors
    /// If `record` has another length or `wait` ends; and with the cause [`Closed`](crate::Closed)
    /// if the queue is closed and full. `record` is then untouched.
    pub fn push(&self, record: &mut [Blob], wait: Wait) -> Result<()> {
        let channel = self.channel();
        channel.check_fields(record.len())?;
        let call = channel.call(wait, &channel.pushing);
        call.require(
            channel.push(call, || channel.try_push(call, |slot| slot.swap_with_slice(record)))?,
        )
    }

    /// Waits for a record, and swaps it with `record`. Gives `false` once closed and empty.
    ///
    /// # Errors
    /// If `record` has another length or `wait` ends; and with the cause
    /// [`ProducerFailed`](crate::ProducerFailed), in place of `false`, if the queue was closed with
    /// an error.
    pub fn pop(&self, record: &mut [Blob], wait: Wait) -> Result<bool> {
        let channel = self.channel();
        channel.check_fields(record.len())?;
        channel.pop_with(channel.call(wait, &channel.popping), |slot| slot.swap_with_slice(record))
    }

    /// Wakes all who wait, and discards nothing.
    pub fn close(&self) {
        self.channel().close(None);
    }

    /// Like [`close`](Self::close), but after the last record consumers get [`ProducerFailed`](crate::ProducerFailed).
    pub fn close_with_error(&self, error: Error) {
        self.channel().close(Some(error));
    }

    /// Whether it is closed. It may still hold records.
    pub fn is_closed(&self) -> bool {
        let ring = &self.channel().ring;
        ring.is_closed(ring.epoch())
    }

    /// The records that it holds.
    pub fn len(&self) -> usize {
        self.channel().ring.len()
    }

    /// Whether it holds no record.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The records that it can hold.
    pub fn capacity(&self) -> usize {
        self.channel().ring.capacity()
    }

    /// The blobs in each record.
    pub fn field_count(&self) -> usize {
        self.channel().fields
    }

    /// What has passed through it, and who waited.
    pub fn stats(&self) -> QueueStats {
        self.channel().stats()
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close(None);
    }
}

impl fmt::Debug for BlobsQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlobsQueue")
            .field("name", &self.channel().name)
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .field("closed", &self.is_closed())
            .finish()
    }
}
