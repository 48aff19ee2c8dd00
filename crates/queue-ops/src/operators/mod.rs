//! The queue operators, and how they reach their blobs.

mod blobs;
mod concatenate;
mod rebatching;

use anyhow::{Context, Result};
use doppio_blob::{Blob, BlobHandle, BlobWrite};
use doppio_net::OpContext;
use doppio_tensor::Tensor;
use smallvec::SmallVec;

use crate::{BlobsQueue, FeedQueue, FeedQueueHolder};

/// The queue in a blob that the dequeue operators can read.
pub(crate) fn readable_queue(blob: &Blob) -> Result<BlobsQueue> {
    if let Some(holder) = blob.downcast_ref::<FeedQueueHolder>() {
        return holder.get().map(FeedQueue::reader);
    }
    blob.downcast_ref().map(FeedQueue::reader).map_or_else(|| blob.get().cloned(), Ok)
}

/// `capacity` and `num_blobs`.
fn dimensions(cx: &OpContext) -> Result<(usize, usize)> {
    Ok((cx.arg_or("capacity", 1)?, cx.arg_or("num_blobs", 1)?))
}

/// An input that holds a queue. It is looked into only after it changes, since producers and
/// consumers would otherwise contend for its lock at every record.
struct QueueInput<Q> {
    name: String,
    /// What the operator does when it waits.
    reason: String,
    blob: BlobHandle,
    find: fn(&Blob) -> Result<Q>,
    found: Option<(u64, Q)>,
}

impl<Q> QueueInput<Q> {
    fn new(
        cx: &OpContext,
        input: usize,
        reason: fn(&str) -> String,
        find: fn(&Blob) -> Result<Q>,
    ) -> Self {
        let name = cx.def().input[input].clone();
        Self { reason: reason(&name), name, blob: cx.inputs()[input].clone(), find, found: None }
    }

    /// The queue, and the reason for waiting on it.
    #[inline(always)]
    fn get(&mut self) -> Result<(&Q, &str)> {
        let version = self.blob.version();
        self.found.take_if(|(seen, _)| *seen != version);
        let (_, queue) = match &mut self.found {
            Some(found) => found,
            missing => {
                let queue = (self.find)(&self.blob.read());
                missing.insert((version, queue.with_context(|| format!("`{}`", self.name))?))
            }
        };
        Ok((queue, &self.reason))
    }
}

/// The outputs that make up a record.
struct Fields {
    names: Vec<String>,
    /// Each blob once, in the global lock order.
    blobs: Vec<BlobHandle>,
    /// For each field, its position in `blobs`.
    positions: Vec<usize>,
}

struct LockedFields<'a, 'guard> {
    blobs: &'a mut [BlobWrite<'guard>],
    positions: &'a [usize],
}

impl Fields {
    /// The first `count` outputs.
    fn new(cx: &OpContext, count: usize) -> Self {
        let outputs = &cx.outputs()[..count];
        let mut blobs = outputs.to_vec();
        blobs.sort_unstable();
        blobs.dedup();
        let positions = outputs.iter().map(|blob| blobs.partition_point(|other| other < blob));
        Self { names: cx.def().output[..count].to_vec(), positions: positions.collect(), blobs }
    }

    fn len(&self) -> usize {
        self.positions.len()
    }

    /// Does `work` under the locks. Lending the guards saves moving them, at every record.
    #[inline(always)]
    fn with_locks<T>(&self, work: impl FnOnce(LockedFields) -> T) -> T {
        let positions = &self.positions;
        if let [only] = &self.blobs[..] {
            return work(LockedFields { blobs: &mut [only.write()], positions });
        }
        let mut blobs = SmallVec::<[_; 8]>::new();
        for blob in &self.blobs {
            blobs.push(blob.write());
        }
        work(LockedFields { blobs: &mut blobs, positions })
    }

    /// Has `write` fill each field's tensor.
    fn fill(&self, write: impl Fn(usize, &mut Tensor) -> Result<()>) -> Result<()> {
        self.with_locks(|locked| {
            self.positions.iter().enumerate().try_for_each(|(field, &position)| {
                write(field, locked.blobs[position].tensor_mut())
                    .with_context(|| format!("`{}`", self.names[field]))
            })
        })
    }
}

impl LockedFields<'_, '_> {
    #[inline]
    fn swap_with(self, record: &mut [Blob]) {
        for (blob, &position) in record.iter_mut().zip(self.positions) {
            std::mem::swap(blob, &mut self.blobs[position]);
        }
    }
}
