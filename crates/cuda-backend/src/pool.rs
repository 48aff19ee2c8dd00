//! Caching allocators. A block keeps the record of its uses while it is cached, so its next owner
//! waits for them, on whatever stream they are.

use std::collections::{BTreeMap, VecDeque};
use std::ptr;

use anyhow::{Context, Result};
use cust::sys::{self, CUresult};
use doppio_process::sync::Mutex;
use smallvec::SmallVec;

use crate::driver::{Gpu, MAX_DEVICES, check_not_forked};
use crate::library::{CallError, checked};
use crate::stream::Ticket;

const SMALLEST: usize = 512;
/// With this much in flight in pinned blocks of one size, the host waits rather than lock more.
const MAX_IN_FLIGHT_BYTES: usize = 128 << 20;

/// The queued work that touches a block.
#[derive(Default)]
pub(crate) struct Uses {
    pub(crate) write: Option<Ticket>,
    /// The latest on each stream, since the write.
    pub(crate) reads: SmallVec<[Ticket; 2]>,
}

impl Uses {
    pub(crate) fn all(&self) -> impl Iterator<Item = Ticket> {
        self.write.iter().chain(&self.reads).copied()
    }
}

#[derive(Default)]
pub(crate) struct Block {
    pub(crate) address: u64,
    pub(crate) capacity: usize,
    pub(crate) uses: Mutex<Uses>,
}

/// The size of the block that serves a request. Four sizes to each doubling waste at most a fifth.
pub(crate) fn capacity_for(bytes: usize) -> Result<usize> {
    let step = (bytes.checked_next_power_of_two().context("too large")? / 8).max(SMALLEST);
    Ok(bytes.max(1).next_multiple_of(step))
}

pub(crate) struct Pool {
    pub(crate) is_pinned: bool,
    /// By capacity, longest unused first.
    free: Mutex<BTreeMap<usize, VecDeque<Block>>>,
}

pub(crate) static PINNED: Pool = Pool::new(true);
static ON_DEVICE: [Pool; MAX_DEVICES] = [const { Pool::new(false) }; _];

impl Pool {
    const fn new(is_pinned: bool) -> Self {
        Self { is_pinned, free: Mutex::new(BTreeMap::new()) }
    }

    /// The pool of a device's own memory.
    pub(crate) fn of(gpu: &Gpu) -> &'static Self {
        &ON_DEVICE[gpu.number]
    }

    pub(crate) fn take(&self, gpu: &Gpu, bytes: usize) -> Result<Block> {
        check_not_forked()?;
        let capacity = capacity_for(bytes)?;
        if let Some(block) = self.cached(capacity)? {
            return Ok(block);
        }
        let mut address = self.allocate(gpu, capacity);
        if address.is_err_and(|error| error.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) {
            self.release_cached(gpu)?;
            address = self.allocate(gpu, capacity);
        }
        let address = address.with_context(|| {
            let place = if self.is_pinned {
                "pinned memory".into()
            } else {
                format!("cuda:{}", gpu.number)
            };
            format!(
                "cannot allocate {bytes} bytes on {place}; use a smaller batch, or free some blobs"
            )
        })?;
        Ok(Block { address, capacity, uses: Mutex::default() })
    }

    pub(crate) fn give_back(&self, block: Block) {
        self.free.lock().entry(block.capacity).or_default().push_back(block);
    }

    fn cached(&self, capacity: usize) -> Result<Option<Block>> {
        let mut free = self.free.lock();
        let Some(blocks) = free.get_mut(&capacity) else { return Ok(None) };
        if !self.is_pinned {
            return Ok(blocks.pop_back());
        }
        // The host writes a pinned block first, and would have to wait for one that is in use.
        let most = (MAX_IN_FLIGHT_BYTES / capacity).clamp(2, 64);
        if let Some(oldest) = blocks.front().filter(|_| blocks.len() < most) {
            for ticket in oldest.uses.lock().all() {
                if !ticket.has_finished()? {
                    return Ok(None);
                }
            }
        }
        Ok(blocks.pop_front())
    }

    fn allocate(&self, gpu: &Gpu, bytes: usize) -> Result<u64, CallError> {
        let _current = gpu.enter()?;
        if !self.is_pinned {
            let mut address = 0;
            // SAFETY: `address` is writable.
            return unsafe { checked!(cuMemAlloc_v2(&mut address, bytes)) }.map(|()| address);
        }
        // Addressing is unified, so every device finds it at the host's address.
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let mut memory = ptr::null_mut();
        // SAFETY: `memory` is writable, and then points to `bytes` bytes. They are zeroed because
        // the host may read them.
        unsafe {
            checked!(cuMemHostAlloc(&mut memory, bytes, flags))?;
            memory.cast::<u8>().write_bytes(0, bytes);
        }
        Ok(memory.expose_provenance() as u64)
    }

    fn release_cached(&self, gpu: &Gpu) -> Result<()> {
        let free = std::mem::take(&mut *self.free.lock());
        for Block { address, uses, .. } in free.into_values().flatten() {
            uses.into_inner().all().try_for_each(Ticket::wait)?;
            let _current = gpu.enter()?;
            // SAFETY: the block came from the matching call, and no work that uses it is left.
            unsafe {
                if self.is_pinned {
                    checked!(cuMemFreeHost(ptr::with_exposed_provenance_mut(address as usize)))
                } else {
                    checked!(cuMemFree_v2(address))
                }
            }?;
        }
        Ok(())
    }
}
