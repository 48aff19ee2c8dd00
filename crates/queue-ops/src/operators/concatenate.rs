//! Joining records along their first axis.

use anyhow::{Result, ensure};
use doppio_tensor::Tensor;

use crate::channel::Record;

/// Joins one field of at least one record, sequence offsets included.
pub(super) fn concatenate(records: &[Record], field: usize, target: &mut Tensor) -> Result<()> {
    let first = records[0][field].tensor()?;
    target.copy_on(first.device(), first)?;
    let mut levels = first.offsets().to_vec();
    for record in &records[1..] {
        let part = record[field].tensor()?;
        target.append(part)?;
        let expected = levels.len();
        let found = part.offsets().len();
        ensure!(expected == found, "expected {expected} levels of sequence offsets, found {found}");
        for (level, starts) in levels.iter_mut().zip(part.offsets()) {
            let end = level[level.len() - 1];
            level.extend(starts[1..].iter().map(|start| end + start));
        }
    }
    target.set_offsets(&levels)
}
