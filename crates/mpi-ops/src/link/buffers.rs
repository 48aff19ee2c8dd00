//! The memory that MPI reads and writes.

use std::ops::Range;

use anyhow::{Context, Result};
use doppio_tensor::Tensor;
use mpi::Count;

/// Where each rank's part of a buffer lies, as MPI takes it.
#[derive(Default)]
pub(super) struct Layout {
    pub(super) counts: Vec<Count>,
    pub(super) starts: Vec<Count>,
}

impl Layout {
    pub(super) fn set(&mut self, ranges: impl Iterator<Item = Range<usize>>) {
        self.counts.clear();
        self.starts.clear();
        for range in ranges {
            self.counts.push(range.len() as Count);
            self.starts.push(range.start as Count);
        }
    }
}

/// Memory that is kept between means.
#[derive(Default)]
pub(super) struct MeanBuffers {
    /// The other ranks' terms of this rank's part, in the order of the ranks.
    pub(super) terms: Tensor,
    /// Where each other rank's part lies in the values, and where its terms lie in `terms`.
    pub(super) layouts: [Layout; 2],
    /// Every rank is sent the mean from the start of `terms`.
    pub(super) zeros: Vec<Count>,
}

const STRINGS: &str = "strings cannot be sent to other ranks";

/// The memory of a tensor on the host.
pub(crate) fn bytes(tensor: &Tensor) -> Result<&[u8]> {
    tensor.bytes().context(STRINGS)
}

pub(crate) fn bytes_mut(tensor: &mut Tensor) -> Result<&mut [u8]> {
    tensor.bytes_mut().context(STRINGS)
}
