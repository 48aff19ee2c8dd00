//! The memory of device and pinned tensors.
//!
//! A buffer remembers the last piece of work that writes it and those that read it since. A new
//! reader follows that write, and a new writer follows all of them. On a stream this queues a wait,
//! and on the host it blocks.

use std::any::Any;
use std::{ptr, slice};

use anyhow::{Context, Result};
use doppio_tensor::__private::{DeviceAllocator, DeviceBuffer};
use doppio_tensor::Device;

use crate::array::Array;
use crate::driver::{Gpu, check_not_forked, checked};
use crate::pool::{Block, PINNED, Pool, Uses};
use crate::stream::{Ticket, Work};

/// Ordinary memory passes through pinned pieces of this size, so that the host can fill one while
/// the device reads another.
const STAGING_BYTES: usize = 4 << 20;

inventory::submit!(DeviceAllocator::new(
    |device| matches!(device, Device::Pinned | Device::Cuda(_)),
    |device, bytes| Ok(Box::new(match device {
        Device::Cuda(number) => Buffer::on_device(Gpu::open(number.into())?, bytes)?,
        _ => Buffer::pinned(Gpu::any()?, bytes)?,
    })),
));

pub(crate) struct Buffer {
    block: Block,
    pool: &'static Pool,
    gpu: &'static Gpu,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.pool.give_back(std::mem::take(&mut self.block));
    }
}

impl Buffer {
    pub(crate) fn on_device(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        let pool = Pool::of(gpu);
        Ok(Self { block: pool.take(gpu, bytes)?, pool, gpu })
    }

    pub(crate) fn pinned(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        Ok(Self { block: PINNED.take(gpu, bytes)?, pool: &PINNED, gpu })
    }

    pub(crate) fn of(buffer: &dyn DeviceBuffer) -> Result<&Self> {
        (buffer as &dyn Any).downcast_ref().context("the memory belongs to another back end")
    }

    fn array(&self) -> Array {
        Array::new(self.block.address, self.block.capacity)
    }

    /// Lets `work` read it, after the latest write.
    pub(crate) fn read_by(&self, work: &Work) -> Result<Array> {
        let mut uses = self.block.uses.lock();
        let ticket = work.ticket();
        uses.write.map_or(Ok(()), |write| work.follow(write))?;
        uses.reads.retain(|read| !read.shares_stream(ticket));
        uses.reads.push(ticket);
        Ok(self.array())
    }

    /// Lets `work` write it, after all that uses it. The caller has it exclusively.
    pub(crate) fn written_by(&self, work: &Work) -> Result<Array> {
        let mut uses = self.block.uses.lock();
        uses.all().try_for_each(|earlier| work.follow(earlier))?;
        uses.write = Some(work.ticket());
        uses.reads.clear();
        Ok(self.array())
    }

    fn start(&self) -> *mut u8 {
        assert!(self.pool.is_pinned, "the host cannot address device memory");
        ptr::with_exposed_provenance_mut(self.block.address as usize)
    }

    /// Pinned memory, once no queued work writes it.
    pub(crate) fn bytes(&self) -> Result<&[u8]> {
        check_not_forked()?;
        let mut uses = self.block.uses.lock();
        uses.write.map_or(Ok(()), Ticket::wait)?;
        uses.write = None;
        // SAFETY: the block is initialised host memory, and the borrow rules out new writes.
        Ok(unsafe { slice::from_raw_parts(self.start(), self.block.capacity) })
    }

    /// Pinned memory, once no queued work uses it.
    pub(crate) fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        check_not_forked()?;
        let uses = self.block.uses.get_mut();
        uses.all().try_for_each(Ticket::wait)?;
        *uses = Uses::default();
        // SAFETY: the block is initialised host memory, and the borrow rules out new uses.
        Ok(unsafe { slice::from_raw_parts_mut(self.start(), self.block.capacity) })
    }
}

impl Work {
    /// Queues a copy of all of `from` to the start of `to`.
    pub(crate) fn copy(&self, from: Array, to: Array) -> Result<()> {
        let to = to.part(0, from.bytes());
        if from.bytes() > 0 {
            // SAFETY: both arrays lie in blocks that this work may use.
            unsafe {
                checked!(cuMemcpyAsync(
                    to.address(),
                    from.address(),
                    from.bytes(),
                    self.stream.bound()?
                ))
            }?;
        }
        Ok(())
    }

    pub(crate) fn zero(&self, array: Array) -> Result<()> {
        if array.bytes() > 0 {
            // SAFETY: the array lies in a block that this work may write.
            unsafe {
                checked!(cuMemsetD8Async(array.address(), 0, array.bytes(), self.stream.bound()?))
            }?;
        }
        Ok(())
    }
}

impl DeviceBuffer for Buffer {
    fn capacity(&self) -> usize {
        self.block.capacity
    }

    fn upload(&mut self, at: usize, source: &[u8]) -> Result<()> {
        if self.pool.is_pinned {
            self.bytes_mut()?[at..][..source.len()].copy_from_slice(source);
            return Ok(());
        }
        for (at, piece) in (at..).step_by(STAGING_BYTES).zip(source.chunks(STAGING_BYTES)) {
            let mut staged = Self::pinned(self.gpu, piece.len())?;
            staged.upload(0, piece)?;
            self.copy_from(at, &staged, 0, piece.len())?;
        }
        Ok(())
    }

    fn download(&self, at: usize, target: &mut [u8]) -> Result<()> {
        if self.pool.is_pinned {
            target.copy_from_slice(&self.bytes()?[at..][..target.len()]);
            return Ok(());
        }
        for (at, piece) in (at..).step_by(STAGING_BYTES).zip(target.chunks_mut(STAGING_BYTES)) {
            let mut staged = Self::pinned(self.gpu, piece.len())?;
            staged.copy_from(0, self, at, piece.len())?;
            staged.download(0, piece)?;
        }
        Ok(())
    }

    fn copy_from(
        &mut self,
        at: usize,
        source: &dyn DeviceBuffer,
        from: usize,
        len: usize,
    ) -> Result<()> {
        let source = Self::of(source)?;
        if self.pool.is_pinned && source.pool.is_pinned {
            return self.upload(at, &source.bytes()?[from..][..len]);
        }
        let work = Work::begin(if self.pool.is_pinned { source.gpu } else { self.gpu })?;
        work.copy(source.read_by(&work)?.part(from, len), self.written_by(&work)?.part(at, len))?;
        let ticket = work.ticket();
        drop(work);
        if source.pool.is_pinned {
            // Whoever needs this batch then waits for it alone, and not for the uploads after it.
            ticket.mark()?;
        }
        Ok(())
    }

    fn host(&self) -> Option<&[u8]> {
        self.pool.is_pinned.then(|| self.bytes().ok())?
    }

    fn host_mut(&mut self) -> Option<&mut [u8]> {
        self.pool.is_pinned.then(|| self.bytes_mut().ok())?
    }
}
