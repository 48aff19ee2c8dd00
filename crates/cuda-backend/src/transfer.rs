//! Copies between the host's ordinary memory and a device.
//!
//! A device reads and writes only pinned memory on its own, so the data passes through pinned
//! pieces. The compute threads copy one piece, as a single core is slower than the bus, while the
//! device copies the one before.

use std::ffi::c_uint;

use anyhow::Result;
use cust::sys::{CUmemorytype, CUpointer_attribute};
use doppio_tensor::__private::DeviceBuffer;
use doppio_threads::parallel_chunks;

use crate::array::Array;
use crate::buffer::Buffer;
use crate::library::checked;
use crate::recording;
use crate::stream::Work;

const PIECE_BYTES: usize = 4 << 20;
/// The least that is worth handing to another thread.
const TASK_BYTES: usize = 256 << 10;

pub(crate) fn copy_on_host(source: &[u8], target: &mut [u8]) {
    const CACHE_LINE: usize = 64;
    let (lines, rest) = target.split_at_mut(source.len() / CACHE_LINE * CACHE_LINE);
    rest.copy_from_slice(&source[lines.len()..]);
    parallel_chunks(lines, CACHE_LINE, TASK_BYTES / CACHE_LINE, |line, part| {
        part.copy_from_slice(&source[line * CACHE_LINE..][..part.len()]);
    });
}

/// Returns once `source` has been read, which may be before the device has it all.
pub(crate) fn upload(source: &[u8], target: &mut Buffer, at: usize) -> Result<()> {
    let may_be_direct = source.len() > PIECE_BYTES && recording::capturing_stream().is_none();
    if may_be_direct && upload_if_pinned(source, target, at)? {
        return Ok(());
    }
    for (at, piece) in (at..).step_by(PIECE_BYTES).zip(source.chunks(PIECE_BYTES)) {
        let mut staged = Buffer::pinned(target.gpu(), piece.len())?;
        staged.upload(0, piece)?;
        target.copy_from(at, &staged, 0, piece.len())?;
    }
    Ok(())
}

/// Lets the device read memory that another library has pinned, as PyTorch's data loaders do.
fn upload_if_pinned(source: &[u8], target: &mut Buffer, at: usize) -> Result<bool> {
    let work = Work::begin(target.gpu())?;
    let start = source.as_ptr().expose_provenance() as u64;
    if !is_pinned(start)? || !is_pinned(start + source.len() as u64 - 1)? {
        return Ok(false);
    }
    work.copy(Array::new(start, source.len()), target.written_by(&work)?.part(at, source.len()))?;
    let ticket = work.ticket();
    drop(work);
    ticket.wait().map(|()| true)
}

fn is_pinned(address: u64) -> Result<bool> {
    let mut attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    let mut memory_type: c_uint = 0;
    let mut value = (&raw mut memory_type).cast();
    // SAFETY: that attribute is an unsigned integer. The driver does not read the memory, and
    // answers 0 for any that it does not know.
    unsafe { checked!(cuPointerGetAttributes(1, &mut attribute, &mut value, address)) }?;
    Ok(memory_type == CUmemorytype::CU_MEMORYTYPE_HOST as c_uint)
}

pub(crate) fn download(source: &Buffer, at: usize, target: &mut [u8]) -> Result<()> {
    let mut arriving: Option<(Buffer, &mut [u8])> = None;
    for (at, piece) in (at..).step_by(PIECE_BYTES).zip(target.chunks_mut(PIECE_BYTES)) {
        let mut staged = Buffer::pinned(source.gpu(), piece.len())?;
        // Waiting before the next piece is queued keeps that out of the wait.
        arriving.as_ref().map(|(earlier, _)| earlier.bytes()).transpose()?;
        staged.copy_from(0, source, at, piece.len())?;
        if let Some((earlier, piece)) = arriving.replace((staged, piece)) {
            earlier.download(0, piece)?;
        }
    }
    arriving.map_or(Ok(()), |(last, piece)| last.download(0, piece))
}

impl Work {
    /// Queues a copy of all of `from` to the start of `to`.
    pub(crate) fn copy(&self, from: Array, to: Array) -> Result<()> {
        let bytes = from.bytes();
        let to = to.part(0, bytes);
        if bytes > 0 {
            // SAFETY: both arrays lie in memory that this work may use.
            unsafe { checked!(cuMemcpyAsync(to.address(), from.address(), bytes, self.handle())) }?;
        }
        Ok(())
    }

    pub(crate) fn zero(&self, array: Array) -> Result<()> {
        if array.bytes() > 0 {
            // SAFETY: the array lies in a block that this work may write.
            unsafe { checked!(cuMemsetD8Async(array.address(), 0, array.bytes(), self.handle())) }?;
        }
        Ok(())
    }
}
