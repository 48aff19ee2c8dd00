//! Copying and adding along the first dimension, between tensors on any devices.

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;
use doppio_tensor::{DType, Device, Tensor};

use crate::host::readable;
use crate::rows::shape_with;

/// Does `work` with both blobs locked, in the order that rules out deadlock.
pub(super) fn between(
    source: &BlobHandle,
    target: &BlobHandle,
    work: impl FnOnce(&Tensor, &mut Tensor) -> Result<()>,
) -> Result<()> {
    ensure!(source != target, "a blob cannot be copied into itself");
    let early = (source < target).then(|| source.read());
    let mut target = target.write();
    let source = early.unwrap_or_else(|| source.read());
    work(source.tensor()?, target.tensor_mut())
}

/// The number of rows.
pub(super) fn count(tensor: &Tensor) -> Result<usize> {
    tensor.shape().first().copied().context("expected a sequence, found a scalar")
}

/// The row that `offset` names, which counts from the end if it is negative.
pub(super) fn resolve(tensor: &Tensor, offset: i64) -> Result<usize> {
    let rows = count(tensor)?;
    let from = if offset < 0 { rows } else { 0 };
    let row = from.checked_add_signed(offset as isize).filter(|&row| row <= rows);
    row.with_context(|| format!("{tensor} has no row {offset}"))
}

/// Where `rows` rows from `first` on start, and their number of elements.
fn locate(tensor: &Tensor, first: usize, rows: usize) -> Result<(usize, usize)> {
    let all = count(tensor)?;
    let end = first.saturating_add(rows);
    ensure!(end <= all, "{tensor} has no rows {first}..{end}");
    let row_len = tensor.len() / all.max(1);
    Ok((first * row_len, rows * row_len))
}

/// Makes `part` a copy of some rows of `whole`, on `device`.
pub(super) fn extract(
    whole: &Tensor,
    first: usize,
    rows: usize,
    device: Device,
    part: &mut Tensor,
) -> Result<()> {
    let (start, len) = locate(whole, first, rows)?;
    part.resize_on(device, whole.dtype(), &shape_with(rows, whole))?;
    part.copy_range(0, whole, start, len)
}

/// Like [`locate`], for rows that must have as many elements as `part`.
fn locate_for(part: &Tensor, whole: &Tensor, first: usize, rows: usize) -> Result<usize> {
    let (start, len) = locate(whole, first, rows)?;
    ensure!(
        part.len() == len,
        "expected {len} elements, for {rows} of the rows of {whole}; found {part}"
    );
    Ok(start)
}

/// Overwrites some rows of `whole` with `part`, which may have any shape.
pub(super) fn replace(part: &Tensor, first: usize, rows: usize, whole: &mut Tensor) -> Result<()> {
    whole.copy_range(locate_for(part, whole, first, rows)?, part, 0, part.len())
}

/// Adds `part` to some rows of `whole`, which is on the host.
pub(super) fn add(part: &Tensor, first: usize, rows: usize, whole: &mut Tensor) -> Result<()> {
    let start = locate_for(part, whole, first, rows)?;
    add_to(part, &mut whole.data_mut()?[start..])
}

/// Adds the elements of `terms` to the first of `sums`.
pub(super) fn add_to(terms: &Tensor, sums: &mut [f32]) -> Result<()> {
    let terms = readable(terms)?;
    sums.iter_mut().zip(terms.data::<f32>()?).for_each(|(sum, term)| *sum += term);
    Ok(())
}

/// Makes `sums` zeros on the host, in the shape of `like`.
pub(super) fn zeros_like(like: &Tensor, sums: &mut Tensor) -> Result<()> {
    like.dtype().check_one_of(&[DType::F32])?;
    sums.resized(like.shape())?.fill(0.0f32);
    Ok(())
}
