//! The memory of device and pinned tensors.

use std::any::Any;
use std::sync::Arc;
use std::{ptr, slice};

use anyhow::{Context, Result};
use doppio_tensor::__private::{DeviceAllocator, DeviceBuffer, DeviceView};
use doppio_tensor::{DType, Device};

use crate::array::Array;
use crate::driver::{Gpu, check_not_forked};
use crate::generated::kernels;
use crate::lease::{Lease, Mirror};
use crate::parameters::{Walk, movable_size};
use crate::pool::{PINNED, Pool, capacity_for};
use crate::stream::Work;
use crate::{recording, transfer};

/// Beyond this, checking integers on the host would take longer than waiting for the device.
const MAX_MIRROR_BYTES: usize = 4 << 20;

inventory::submit!(DeviceAllocator::new(
    |device| matches!(device, Device::Pinned | Device::Cuda(_)),
    |device, bytes| Ok(Box::new(match device {
        Device::Cuda(number) => Buffer::on_device(Gpu::open(number.into())?, bytes)?,
        _ => Buffer::pinned(Gpu::any()?, bytes)?,
    })),
));

/// The one owner of a block's contents. Only a recording shares the lease.
pub(crate) struct Buffer(Arc<Lease>);

impl Drop for Buffer {
    fn drop(&mut self) {
        recording::release(&self.0);
    }
}

impl Buffer {
    pub(crate) fn on_device(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        let spare = recording::reuse(gpu, capacity_for(bytes)?);
        spare.map_or_else(|| Lease::new(Pool::of(gpu), gpu, bytes), Ok).map(Self)
    }

    pub(crate) fn pinned(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        Lease::new(&PINNED, gpu, bytes).map(Self)
    }

    pub(crate) fn of(buffer: &dyn DeviceBuffer) -> Result<&Self> {
        (buffer as &dyn Any).downcast_ref().context("the memory belongs to another back end")
    }

    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.0.gpu
    }

    pub(crate) fn read_by(&self, work: &Work) -> Result<Array> {
        self.0.read_by(work)
    }

    pub(crate) fn written_by(&self, work: &Work) -> Result<Array> {
        self.0.written_by(work)
    }

    /// The host's copy of its contents, if that has at least so many bytes.
    pub(crate) fn mirror(&self, bytes: usize) -> Option<Mirror> {
        self.0.mirror().filter(|mirror| mirror.len() >= bytes)
    }

    fn start(&self) -> *mut u8 {
        assert!(self.0.is_pinned(), "the host cannot address device memory");
        ptr::with_exposed_provenance_mut(self.0.address() as usize)
    }

    /// Pinned memory, once no queued work writes it.
    pub(crate) fn bytes(&self) -> Result<&[u8]> {
        self.0.await_write()?;
        // SAFETY: the block is initialised host memory. The borrow rules out new writes, and no
        // recording writes pinned memory.
        Ok(unsafe { slice::from_raw_parts(self.start(), self.capacity()) })
    }

    /// Pinned memory, once no queued work uses it.
    pub(crate) fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.0.await_uses()?;
        // SAFETY: the block is initialised host memory, and the borrow rules out new uses.
        Ok(unsafe { slice::from_raw_parts_mut(self.start(), self.capacity()) })
    }
}

/// The elements that a view visits, for `work` to read.
fn walk(work: &Work, view: DeviceView) -> Result<(Array, Walk)> {
    let array = Buffer::of(view.buffer)?.read_by(work)?;
    Ok((array, Walk::over(view.start, view.axes.iter().copied())?))
}

impl DeviceBuffer for Buffer {
    fn capacity(&self) -> usize {
        self.0.capacity()
    }

    fn address(&self) -> u64 {
        self.0.address()
    }

    fn upload(&mut self, at: usize, source: &[u8]) -> Result<()> {
        if !self.0.is_pinned() {
            return transfer::upload(source, self, at);
        }
        transfer::copy_on_host(source, &mut self.bytes_mut()?[at..][..source.len()]);
        Ok(())
    }

    fn download(&self, at: usize, target: &mut [u8]) -> Result<()> {
        check_not_forked()?;
        if self.0.is_pinned() {
            transfer::copy_on_host(&self.bytes()?[at..][..target.len()], target);
            return Ok(());
        }
        recording::interrupt()?;
        match self.mirror(at + target.len()) {
            Some(mirror) => target.copy_from_slice(&mirror[at..][..target.len()]),
            None => transfer::download(self, at, target)?,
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
        if self.0.is_pinned() && source.0.is_pinned() {
            return self.upload(at, &source.bytes()?[from..][..len]);
        }
        let work = Work::begin(if self.0.is_pinned() { source.gpu() } else { self.gpu() })?;
        work.copy(source.read_by(&work)?.part(from, len), self.written_by(&work)?.part(at, len))?;
        let ticket = work.ticket();
        drop(work);
        if source.0.is_pinned() {
            // Whoever needs this batch then waits for it alone, and not for the uploads after it.
            ticket.mark()?;
        } else if !self.0.is_pinned() && (at, from) == (0, 0) {
            self.0.set_mirror(source.0.mirror().filter(|mirror| mirror.len() == len));
        }
        Ok(())
    }

    fn remember(&mut self, integers: &[u8]) {
        if !self.0.is_pinned() && integers.len() <= MAX_MIRROR_BYTES {
            self.0.set_mirror(Some(integers.into()));
        }
    }

    fn copy_view(&mut self, dtype: DType, len: usize, source: DeviceView) -> Result<()> {
        let work = Work::begin(self.gpu())?;
        let (x, in_x) = walk(&work, source)?;
        let y = self.written_by(&work)?;
        kernels::copy_strided(&work, len, movable_size(dtype)?, x, in_x, y, Walk::DENSE)
    }

    fn choose(&mut self, dtype: DType, len: usize, [flags, a, b]: [DeviceView; 3]) -> Result<()> {
        let work = Work::begin(self.gpu())?;
        let (flags, in_flags) = walk(&work, flags)?;
        let (a, in_a) = walk(&work, a)?;
        let (b, in_b) = walk(&work, b)?;
        let y = self.written_by(&work)?;
        kernels::choose(&work, len, movable_size(dtype)?, flags, in_flags, a, in_a, b, in_b, y)
    }

    fn host(&self) -> Option<&[u8]> {
        self.0.is_pinned().then(|| self.bytes().ok())?
    }

    fn host_mut(&mut self) -> Option<&mut [u8]> {
        self.0.is_pinned().then(|| self.bytes_mut().ok())?
    }
}
