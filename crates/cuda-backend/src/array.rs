//! Ranges of memory that the device can address.

use crate::pack::{Packed, Parameter};

/// Part of a block, for the work that it was made for. An empty one stands for an absent argument.
#[derive(Clone, Copy, Default)]
pub(crate) struct Array {
    address: u64,
    bytes: usize,
}

impl Array {
    pub(crate) const NONE: Self = Self::new(0, 0);

    pub(crate) const fn new(address: u64, bytes: usize) -> Self {
        Self { address, bytes }
    }

    pub(crate) fn address(self) -> u64 {
        self.address
    }

    /// For a library. The host never reads through it.
    pub(crate) fn pointer(self) -> *mut f32 {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    pub(crate) fn bytes(self) -> usize {
        self.bytes
    }

    /// How many floats it holds.
    pub(crate) fn len(self) -> usize {
        self.bytes / size_of::<f32>()
    }

    pub(crate) fn part(self, start: usize, bytes: usize) -> Self {
        assert!(start.saturating_add(bytes) <= self.bytes, "a range lies outside its array");
        Self { address: self.address + start as u64, bytes }
    }

    pub(crate) fn floats(self, start: usize, len: usize) -> Self {
        self.part(start.saturating_mul(size_of::<f32>()), len.saturating_mul(size_of::<f32>()))
    }
}

impl Parameter for Array {
    fn pack(&self, into: &mut Packed) {
        [self.address as i64, self.bytes as i64].pack(into);
    }
}
