//! The memory behind a tensor.

use std::io;

use anyhow::{Error, Result, ensure};

use crate::__private::DeviceBuffer;
use crate::shared::SharedBytes;
use crate::{ByteString, DType, Device, MAX_TENSOR_BYTES, budget};

/// A cache line, and the widest SIMD register.
const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

pub enum Storage {
    Host(AlignedBytes),
    /// Exactly the elements, which others may be reading too.
    Shared(Box<SharedBytes>),
    Strings(Vec<ByteString>),
    Device(Box<dyn DeviceBuffer>),
}

impl Default for Storage {
    fn default() -> Self {
        Self::Host(AlignedBytes::default())
    }
}

impl Storage {
    /// Room for `len` elements, which on the CPU are zero.
    pub(crate) fn allocate(device: Device, dtype: DType, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(dtype.size());
        budget::check_budget(bytes)?;
        MAX_TENSOR_BYTES.check(bytes)?;
        Self::allocate_any_size(device, dtype, len)
    }

    pub(crate) fn allocate_any_size(device: Device, dtype: DType, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(dtype.size());
        Ok(match (dtype, device) {
            (DType::String, _) => {
                ensure!(device == Device::Cpu, "strings cannot be stored on {device}");
                let mut strings = Vec::new();
                strings.try_reserve_exact(len).map_err(|_| out_of_memory(bytes))?;
                strings.resize(len, ByteString::new());
                Self::Strings(strings)
            }
            (_, Device::Cpu) => Self::Host(
                AlignedBytes::zeroed(bytes, ALIGNMENT).ok_or_else(|| out_of_memory(bytes))?,
            ),
            _ => Self::Device(device.allocate(bytes)?),
        })
    }

    /// Moves the first `len` bytes of ordinary host memory to whole huge pages, if memory allows.
    pub(crate) fn move_to_huge_pages(&mut self, len: usize) {
        // Less would waste most of a page, and more is nearly all on huge pages already.
        if let Self::Host(bytes) = self
            && (HUGE_PAGE / 4..16 * HUGE_PAGE).contains(&len)
            && let Some(mut moved) =
                AlignedBytes::zeroed(len.next_multiple_of(HUGE_PAGE), HUGE_PAGE)
        {
            moved.as_mut_slice()[..len].copy_from_slice(&bytes.as_slice()[..len]);
            // The allocator may have handed out memory that already had small pages.
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            advise_huge_pages(moved.as_mut_slice(), libc::MADV_COLLAPSE);
            *bytes = moved;
        }
    }

    #[inline]
    pub(crate) fn fits(&self, dtype: DType, len: usize) -> bool {
        let bytes = len.saturating_mul(dtype.size());
        let has_room = match self {
            // Other contents are better off in new memory than in a copy of the old.
            Self::Shared(shared) => bytes == shared.as_slice().len(),
            _ => bytes <= self.capacity_bytes(),
        };
        has_room && matches!(self, Self::Strings(_)) == (dtype == DType::String)
    }

    /// Replaces shared memory with memory of its own that has the same contents.
    #[inline(always)]
    pub(crate) fn make_writable(&mut self) -> Result<()> {
        if let Self::Shared(_) = self { self.stop_sharing() } else { Ok(()) }
    }

    #[cold]
    #[inline(never)]
    fn stop_sharing(&mut self) -> Result<()> {
        if let Self::Shared(shared) = self {
            *self = Self::Host(shared.take_or_copy()?);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn capacity_bytes(&self) -> usize {
        match self {
            Self::Host(bytes) => bytes.as_slice().len(),
            Self::Shared(bytes) => bytes.as_slice().len(),
            Self::Strings(strings) => size_of_val(strings.as_slice()),
            Self::Device(buffer) => buffer.capacity(),
        }
    }

    #[inline(always)]
    pub(crate) fn host(&self) -> Option<&[u8]> {
        if let Self::Host(bytes) = self { Some(bytes.as_slice()) } else { self.other_host() }
    }

    #[inline(always)]
    pub(crate) fn host_mut(&mut self) -> Option<&mut [u8]> {
        if let Self::Host(bytes) = self {
            Some(bytes.as_mut_slice())
        } else {
            self.other_host_mut()
        }
    }

    /// The rarer kinds are out of line, which keeps every access to a tensor's own memory short.
    #[inline(never)]
    fn other_host(&self) -> Option<&[u8]> {
        match self {
            Self::Host(bytes) => Some(bytes.as_slice()),
            Self::Shared(bytes) => Some(bytes.as_slice()),
            Self::Strings(_) => None,
            Self::Device(buffer) => buffer.host(),
        }
    }

    #[inline(never)]
    fn other_host_mut(&mut self) -> Option<&mut [u8]> {
        self.make_writable().ok()?;
        match self {
            Self::Host(bytes) => Some(bytes.as_mut_slice()),
            Self::Shared(_) | Self::Strings(_) => None,
            Self::Device(buffer) => buffer.host_mut(),
        }
    }

    pub(crate) fn strings(&self) -> Option<&[ByteString]> {
        if let Self::Strings(strings) = self { Some(strings) } else { None }
    }

    pub(crate) fn strings_mut(&mut self) -> Option<&mut [ByteString]> {
        if let Self::Strings(strings) = self { Some(strings) } else { None }
    }
}

#[cold]
fn out_of_memory(bytes: usize) -> Error {
    let message = format!("out of memory for a tensor of {bytes} bytes");
    io::Error::new(io::ErrorKind::OutOfMemory, message).into()
}

/// Bytes that start on an [`ALIGNMENT`] boundary.
///
/// It over-allocates and skips ahead because the system allocator zeroes over-aligned memory by
/// writing to it, whereas ordinary zeroed pages cost nothing until they are used.
#[derive(Default)]
pub struct AlignedBytes {
    words: Box<[u64]>,
    skipped: usize,
}

impl AlignedBytes {
    pub(crate) fn copy_of(source: &[u8]) -> Result<Self> {
        let len = source.len();
        let mut copy = Self::zeroed(len, ALIGNMENT).ok_or_else(|| out_of_memory(len))?;
        copy.as_mut_slice()[..len].copy_from_slice(source);
        Ok(copy)
    }

    fn zeroed(len: usize, alignment: usize) -> Option<Self> {
        if len == 0 {
            return Some(Self::default());
        }
        let padded = len.checked_add(alignment)?;
        let words =
            bytemuck::try_zeroed_slice_box::<u64>(padded.div_ceil(size_of::<u64>())).ok()?;
        budget::record(size_of_val(&*words) as i64);
        let skipped = words.as_ptr().addr().wrapping_neg() % alignment / size_of::<u64>();
        #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
        let mut bytes = Self { words, skipped };
        // Embedding tables and large weights otherwise miss the TLB on most accesses.
        #[cfg(target_os = "linux")]
        advise_huge_pages(bytes.as_mut_slice(), libc::MADV_HUGEPAGE);
        Some(bytes)
    }

    #[inline]
    pub(crate) fn as_slice(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words[self.skipped..])
    }

    #[inline]
    pub(crate) fn as_mut_slice(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.words[self.skipped..])
    }
}

impl Drop for AlignedBytes {
    #[inline]
    fn drop(&mut self) {
        if !self.words.is_empty() {
            budget::record(-(size_of_val(&*self.words) as i64));
        }
    }
}

/// Gives the kernel `MADV_HUGEPAGE` or `MADV_COLLAPSE` for the whole huge pages within `bytes`.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "a system call")]
fn advise_huge_pages(bytes: &mut [u8], advice: libc::c_int) {
    let skipped = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    if let Some(aligned) = bytes.get_mut(skipped..).filter(|rest| rest.len() >= HUGE_PAGE) {
        let len = aligned.len() / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range lies within `bytes`, and neither advice changes its contents. If the
        // kernel declines it, the memory works as before.
        unsafe { libc::madvise(aligned.as_mut_ptr().cast(), len, advice) };
    }
}
