//! Copying whole rows between tensors of any type. A row is one position along the first axis.

use std::ops::Range;

use anyhow::{Result, ensure};
use doppio_net::Input;
use doppio_tensor::{Device, Shape, Tensor};

/// The number of rows of an input, which must not be a scalar.
pub(super) fn count(input: Input) -> Result<usize> {
    input.shape().first().copied().ok_or_else(|| input.mismatch("at least one dimension"))
}

/// The elements in each row.
fn width(tensor: &Tensor) -> usize {
    tensor.len().checked_div(tensor.shape()[0]).unwrap_or(0)
}

fn shape_with(rows: usize, like: &Tensor) -> Shape {
    let mut shape = Shape::from_slice(like.shape());
    shape[0] = rows;
    shape
}

/// Whether a tensor is the placeholder that a collection starts as, whose type means nothing.
pub(super) fn is_placeholder(tensor: &Tensor) -> bool {
    tensor.shape().first() == Some(&0)
}

/// Makes `target` these ranges of the rows of `source`, end to end. They must lie within it.
pub(super) fn gather(
    target: &mut Tensor,
    source: &Tensor,
    ranges: impl IntoIterator<Item = Range<usize>> + Clone,
) -> Result<()> {
    let rows = ranges.clone().into_iter().map(|range| range.len()).fold(0, usize::saturating_add);
    target.resize_on(Device::Cpu, source.dtype(), &shape_with(rows, source))?;
    let mut next = 0;
    for range in ranges {
        copy(target, next, source, range.clone())?;
        next += range.len();
    }
    Ok(())
}

/// Overwrites the rows of `target` from `at` on.
pub(super) fn copy(
    target: &mut Tensor,
    at: usize,
    source: &Tensor,
    rows: Range<usize>,
) -> Result<()> {
    let width = width(source);
    target.copy_range(at * width, source, rows.start * width, rows.len() * width)
}

/// Fails unless the rows of `added` can follow those of `target`.
pub(super) fn check_alike(target: &Tensor, added: &Tensor) -> Result<()> {
    ensure!(added.rank() > 0, "expected rows, found {added}");
    let is_alike =
        target.dtype() == added.dtype() && target.shape().get(1..) == added.shape().get(1..);
    ensure!(
        is_alike || is_placeholder(target),
        "the rows of {added} cannot follow those of {target}"
    );
    Ok(())
}

/// Adds rows after those of `target`, in amortised constant time for each.
pub(super) fn append(target: &mut Tensor, added: &Tensor) -> Result<()> {
    check_alike(target, added)?;
    if is_placeholder(target) { target.copy_on(Device::Cpu, added) } else { target.append(added) }
}

/// Adds `count` rows of zeros, of the type and shape of those of `like`.
pub(super) fn grow(target: &mut Tensor, count: usize, like: &Tensor) -> Result<()> {
    append(target, &Tensor::zeros(like.dtype(), &shape_with(count, like))?)
}
