//! The queue that takes batches of one size and gives batches of another.

use anyhow::{Context, Result, ensure};
use doppio_net::Wait;
use doppio_tensor::{Device, Shape, Tensor};

use crate::channel::{Call, Channel, Record};
use crate::{BlobsQueue, QueueStats};

/// A bounded FIFO of rows, each a fixed number of tensors. It copies them in and out.
///
/// Clones refer to the same queue.
///
/// ```
/// use doppio_queue_ops::{RebatchingQueue, Tensor, Wait};
///
/// let queue = RebatchingQueue::new("rows", 8, 1)?;
/// queue.push_batch(&[&Tensor::from_slice(&[3], &[1, 2, 3])?], Wait::forever())?;
/// let mut batch = [Tensor::default()];
/// assert_eq!(queue.pop(2, &mut batch, Wait::forever())?, 2);
/// assert_eq!(batch[0].data::<i32>()?, [1, 2]);
/// assert!(queue.pop(0, &mut batch, Wait::forever()).is_err());
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct RebatchingQueue(BlobsQueue);

impl RebatchingQueue {
    /// An open queue of up to `capacity` rows of `fields` tensors. Messages call it `name`.
    pub fn new(name: &str, capacity: usize, fields: usize) -> Result<Self> {
        BlobsQueue::copying(name, capacity, fields).map(Self)
    }

    pub(crate) fn channel(&self) -> &Channel {
        self.0.channel()
    }

    /// Waits for room for one row. Once closed, the error's cause is [`Closed`](crate::Closed).
    pub fn push_row(&self, row: &[&Tensor], wait: Wait) -> Result<()> {
        self.push_tensors(row, false, wait)
    }

    /// Pushes each index of the first axis as a row. On an error the earlier rows stay.
    pub fn push_batch(&self, batch: &[&Tensor], wait: Wait) -> Result<()> {
        self.push_tensors(batch, true, wait)
    }

    fn push_tensors(&self, fields: &[&Tensor], split: bool, wait: Wait) -> Result<()> {
        let call = self.channel().call(wait, &self.channel().pushing);
        self.push(call, fields.len(), split, |field, visit| {
            visit(fields[field]).with_context(|| format!("field {field}"))
        })
    }

    /// `lend` shows a field's tensor to its second argument. It is never called during a wait.
    pub(crate) fn push(
        &self,
        call: Call,
        fields: usize,
        split: bool,
        lend: impl Fn(usize, &mut dyn FnMut(&Tensor) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        self.channel().check_fields(fields)?;
        call.require(!self.is_closed())?;
        let mut rows = None;
        for field in (0..fields).filter(|_| split) {
            lend(field, &mut |tensor| {
                let found = *tensor.shape().first().context("a scalar is not a batch")?;
                let expected = *rows.get_or_insert(found);
                ensure!(
                    found == expected,
                    "expected {expected} rows, as the first field has, found {tensor}"
                );
                Ok(())
            })?;
        }
        (0..rows.unwrap_or(1)).try_for_each(|row| {
            self.channel().push_copy(call, |record| {
                record.iter_mut().enumerate().try_for_each(|(field, blob)| {
                    lend(field, &mut |source| {
                        copy_row(source, split.then_some(row), blob.tensor_mut())
                    })
                })
            })
        })
    }

    /// Waits for `rows` rows, and stacks them along a new first axis of each tensor in `batch`.
    ///
    /// It gives the number of rows, which is smaller only once the queue is closed.
    ///
    /// # Errors
    /// If `rows` is zero, `wait` ends, or the rows differ in type or shape. No row then leaves the
    /// queue.
    pub fn pop(&self, rows: usize, batch: &mut [Tensor], wait: Wait) -> Result<usize> {
        // Or an open queue would answer as one that has ended.
        ensure!(rows > 0, "a batch needs at least one row");
        let channel = self.channel();
        channel.check_fields(batch.len())?;
        channel.pop_many(channel.call(wait, &channel.popping), rows, |records| {
            batch.iter_mut().enumerate().try_for_each(|(field, target)| {
                stack(records, field, target).with_context(|| format!("field {field}"))
            })
        })
    }

    /// Wakes all who wait, and discards nothing.
    pub fn close(&self) {
        self.0.close();
    }

    /// Whether it is closed. It may still hold rows.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// The rows that it holds.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it holds no row.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The rows that it can hold.
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// The tensors in each row.
    pub fn field_count(&self) -> usize {
        self.0.field_count()
    }

    /// What has passed through it, and who waited.
    pub fn stats(&self) -> QueueStats {
        self.0.stats()
    }
}

/// Copies one index of the first axis, or else everything.
fn copy_row(source: &Tensor, row: Option<usize>, target: &mut Tensor) -> Result<()> {
    let shape = source.shape().get(row.iter().len()..).context("a scalar is not a batch")?;
    target.resize_on(Device::Cpu, source.dtype(), shape)?;
    let len = target.len();
    target.copy_range(0, source, row.unwrap_or(0).saturating_mul(len), len)
}

/// Stacks one field of at least one record.
pub(crate) fn stack(records: &[Record], field: usize, target: &mut Tensor) -> Result<()> {
    let first = records[0][field].tensor()?;
    let shape: Shape = [records.len()].iter().chain(first.shape()).copied().collect();
    target.resize_on(Device::Cpu, first.dtype(), &shape)?;
    records.iter().enumerate().try_for_each(|(index, record)| {
        let row = record[field].tensor()?;
        ensure!(
            (row.dtype(), row.shape()) == (first.dtype(), first.shape()),
            "cannot stack rows of {first} and {row}"
        );
        target.copy_range(index * row.len(), row, 0, row.len())
    })
}
