//! A block that is taken from its pool, and the order of the work that uses it.
//!
//! A block remembers the last piece of work that writes it and those that read it since. A new
//! reader follows that write, and a new writer follows all of them. On a stream this queues a wait,
//! and on the host it blocks.

use std::sync::Arc;

use anyhow::Result;
use doppio_process::sync::Mutex;

use crate::array::Array;
use crate::driver::{Gpu, check_not_forked};
use crate::pool::{Block, Pool, Uses};
use crate::recording;
use crate::stream::{Ticket, Work};

/// The host's copy of the integers that it put at the start of a block. With it, indices, lengths
/// and labels are checked without waiting for the device.
pub(crate) type Mirror = Arc<[u8]>;

pub(crate) struct Lease {
    block: Block,
    pool: &'static Pool,
    pub(crate) gpu: &'static Gpu,
    /// Any write to the block ends it.
    mirror: Mutex<Option<Mirror>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.give_back(std::mem::take(&mut self.block));
    }
}

impl Lease {
    pub(crate) fn new(pool: &'static Pool, gpu: &'static Gpu, bytes: usize) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { block: pool.take(gpu, bytes)?, pool, gpu, mirror: Mutex::default() }))
    }

    pub(crate) fn address(&self) -> u64 {
        self.block.address
    }

    pub(crate) fn capacity(&self) -> usize {
        self.block.capacity
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.pool.is_pinned
    }

    pub(crate) fn mirror(&self) -> Option<Mirror> {
        self.mirror.lock().clone()
    }

    pub(crate) fn set_mirror(&self, mirror: Option<Mirror>) {
        *self.mirror.lock() = mirror;
    }

    /// Lets `work` read it, after the latest write.
    pub(crate) fn read_by(self: &Arc<Self>, work: &Work) -> Result<Array> {
        if !recording::touch(self, false) {
            let mut uses = self.block.uses.lock();
            let ticket = work.ticket();
            uses.write.map_or(Ok(()), |write| work.follow(write))?;
            uses.reads.retain(|read| !read.shares_stream(ticket));
            uses.reads.push(ticket);
        }
        Ok(Array::new(self.address(), self.capacity()))
    }

    /// Lets `work` write it, after all that uses it. The caller has it exclusively.
    pub(crate) fn written_by(self: &Arc<Self>, work: &Work) -> Result<Array> {
        if self.is_pinned() {
            // Only the host would read what is written there.
            recording::interrupt()?;
        }
        self.set_mirror(None);
        if !recording::touch(self, true) {
            let mut uses = self.block.uses.lock();
            uses.all().try_for_each(|earlier| work.follow(earlier))?;
            uses.write = Some(work.ticket());
            uses.reads.clear();
        }
        Ok(Array::new(self.address(), self.capacity()))
    }

    /// Blocks until no queued work writes it.
    pub(crate) fn await_write(&self) -> Result<()> {
        check_not_forked()?;
        let mut uses = self.block.uses.lock();
        uses.write.map_or(Ok(()), Ticket::wait)?;
        uses.write = None;
        Ok(())
    }

    /// Blocks until no queued work uses it.
    pub(crate) fn await_uses(&self) -> Result<()> {
        check_not_forked()?;
        recording::interrupt_if_using(self)?;
        let mut uses = self.block.uses.lock();
        uses.all().try_for_each(Ticket::wait)?;
        *uses = Uses::default();
        Ok(())
    }
}
