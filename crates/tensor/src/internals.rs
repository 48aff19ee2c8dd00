//! What doppio's other crates need of a tensor, and its users do not.

use anyhow::{Result, bail, ensure};

use crate::Tensor;
use crate::copy::upload;
use crate::device::DeviceBuffer;
use crate::storage::Storage;

/// A borrowed tensor's elements.
#[derive(Clone, Copy)]
pub enum Memory<'a> {
    /// Exactly the elements, in native byte order.
    Host(&'a [u8]),
    /// A buffer that starts with the elements.
    Device(&'a dyn DeviceBuffer),
}

/// Like [`Memory`], for writing.
pub enum MemoryMut<'a> {
    /// Exactly the elements, in native byte order.
    Host(&'a mut [u8]),
    /// A buffer that starts with the elements.
    Device(&'a mut dyn DeviceBuffer),
}

/// See [`TensorInternals::revision`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision {
    layout_id: u64,
    writes: u64,
}

/// Methods of [`Tensor`] that may change in any release.
pub trait TensorInternals {
    /// A number that two tensors share only if their types, shapes and devices are equal, for
    /// skipping checks that have passed before. A tensor with sequence offsets has none.
    fn layout_id(&self) -> Option<u64>;

    /// A value that differs after any write to the tensor, and between any two tensors with elements.
    fn revision(&self) -> Revision;

    /// The elements' memory, wherever it is; `None` for strings.
    fn memory(&self) -> Option<Memory<'_>>;

    /// The shape, the sequence offsets and the writable [`memory`](Self::memory), all at once.
    fn parts_mut(&mut self) -> (&[usize], &[Vec<usize>], Option<MemoryMut<'_>>);

    /// Overwrites all the elements of a tensor in device or pinned memory, straight from the host's bytes.
    fn upload(&mut self, bytes: &[u8]) -> Result<()>;

    /// Copies a large tensor on the CPU to huge pages, which another process reads twice as fast.
    fn move_to_huge_pages(&mut self);
}

impl TensorInternals for Tensor {
    #[inline(always)]
    fn layout_id(&self) -> Option<u64> {
        self.offsets.is_empty().then_some(self.layout_id)
    }

    fn revision(&self) -> Revision {
        Revision { layout_id: self.layout_id, writes: self.derived.version() }
    }

    #[inline(always)]
    fn memory(&self) -> Option<Memory<'_>> {
        match &self.storage {
            Storage::Device(buffer) if !self.device.is_host() => Some(Memory::Device(&**buffer)),
            _ => Some(Memory::Host(self.bytes()?)),
        }
    }

    #[inline(always)]
    fn parts_mut(&mut self) -> (&[usize], &[Vec<usize>], Option<MemoryMut<'_>>) {
        let size = self.size_bytes();
        self.derived.invalidate();
        let memory = match (&mut self.storage, self.device.is_host()) {
            (Storage::Device(buffer), false) => Some(MemoryMut::Device(&mut **buffer)),
            (storage, _) => storage.host_mut().map(|bytes| MemoryMut::Host(&mut bytes[..size])),
        };
        (&self.shape, &self.offsets, memory)
    }

    fn upload(&mut self, bytes: &[u8]) -> Result<()> {
        ensure!(bytes.len() == self.size_bytes(), "{} bytes do not fill {self}", bytes.len());
        let Storage::Device(buffer) = &mut self.storage else { bail!("{self} is on no device") };
        self.derived.invalidate();
        upload(self.dtype, &mut **buffer, 0, bytes)
    }

    fn move_to_huge_pages(&mut self) {
        self.storage.move_to_huge_pages(self.size_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_tensor_moves_to_huge_pages_and_it_keeps_its_values() -> anyhow::Result<()> {
        for (len, moves) in [(0, false), (1000, false), (150_001, true), (600_000, true)] {
            let values = Vec::from_iter(0..len as i32);
            let mut tensor = Tensor::from_slice(&[len], &values)?;
            let before = tensor.data::<i32>()?.as_ptr();
            tensor.move_to_huge_pages();
            let after = tensor.data::<i32>()?;
            assert_eq!(after, values);
            assert_eq!(after.as_ptr() != before, moves);
            assert!(!moves || after.as_ptr().addr().is_multiple_of(2 << 20));
        }
        Ok(())
    }
}
