//! Turning an id for each row into a length for each segment.

use anyhow::{Result, anyhow, ensure};
use doppio_net::Input;
use doppio_tensor::Tensor;

use crate::lengths::narrow;
use crate::rows::positions;

/// Writes how often each id occurs.
pub(super) fn count_ids(ids: Input, segments: usize, lengths: &mut Tensor) -> Result<()> {
    narrow(ids.len())?;
    tally(positions(ids, segments)?, segments, lengths)
}

/// Like [`count_ids`], for ids that have been checked.
pub(super) fn tally(
    ids: impl Iterator<Item = usize>,
    segments: usize,
    lengths: &mut Tensor,
) -> Result<()> {
    let lengths = lengths.resized::<i32>(&[segments])?;
    lengths.fill(0);
    ids.for_each(|id| lengths[id] += 1);
    Ok(())
}

/// Like [`count_ids`], for ids that must ascend from 0 without gaps.
pub(super) fn count_runs(ids: Input, lengths: &mut Tensor) -> Result<()> {
    ids.dims::<1>()?;
    let mut segments = 0;
    for id in ids.indices()?.iter() {
        segments += i64::from(id == segments);
        ensure!(
            id >= 0 && id == segments - 1,
            ids.error(anyhow!("expected ids that ascend from 0 without gaps, found {id}"))
        );
    }
    count_ids(ids, segments as usize, lengths)
}
