//! Copying whole rows between tensors of any type. A row is one position along the first axis.

use std::ops::Range;

use anyhow::{Result, ensure};
use doppio_net::Input;
use doppio_portable::arguments::as_positions;
use doppio_tensor::{ByteString, DType, Device, Element, Shape, Tensor};

/// The first `N` dimensions of `data`, and the shape of each row under them.
pub(crate) fn split_shape<'a, const N: usize>(
    data: Input<'a>,
) -> Result<([usize; N], &'a [usize])> {
    match data.shape().split_first_chunk() {
        Some((&leading, row)) => Ok((leading, row)),
        None => Err(data.mismatch(format_args!("at least {N} dimensions"))),
    }
}

/// The shape of rows of the shape `row` under `leading` dimensions.
pub(crate) fn joined(leading: &[usize], row: &[usize]) -> Shape {
    leading.iter().chain(row).copied().collect()
}

/// Makes `output` zeros or empty strings, with rows of the shape `row` under `leading` dimensions.
pub(crate) fn clear(
    output: &mut Tensor,
    dtype: DType,
    leading: &[usize],
    row: &[usize],
) -> Result<()> {
    output.resize(dtype, &joined(leading, row))?;
    match output.bytes_mut() {
        Some(bytes) => bytes.fill(0),
        None => output.data_mut()?.fill(ByteString::default()),
    }
    Ok(())
}

/// Copies `count` rows of `row_len` elements.
pub(crate) fn copy_rows(
    (target, to): (&mut Tensor, usize),
    (source, from): (&Tensor, usize),
    count: usize,
    row_len: usize,
) -> Result<()> {
    target.copy_range(to * row_len, source, from * row_len, count * row_len)
}

/// The elements of `indices`, after checking that all are from 0 up to `len`.
pub(crate) fn positions(
    indices: Input<'_>,
    len: usize,
) -> Result<impl Iterator<Item = usize> + Clone> {
    as_positions(indices.indices()?.iter(), len).map_err(|error| indices.error(error))
}

/// Just enough rows for each of `indices` to number one.
pub(crate) fn implied_count(indices: Input) -> Result<usize> {
    Ok(indices.indices()?.iter().max().map_or(0, |last| last.max(0) as usize + 1))
}

/// The number of rows of an input, which must not be a scalar.
pub(crate) fn count(input: Input) -> Result<usize> {
    input.shape().first().copied().ok_or_else(|| input.mismatch("at least one dimension"))
}

/// Fails unless an input has so many rows.
pub(crate) fn expect_count(input: Input, rows: usize) -> Result<()> {
    if count(input)? == rows { Ok(()) } else { Err(input.mismatch(format_args!("{rows} rows"))) }
}

/// The elements in each row.
pub(crate) fn width(tensor: &Tensor) -> usize {
    tensor.shape()[1..].iter().product()
}

/// The shape of so many rows like those of a tensor.
pub(crate) fn shape_with(rows: usize, like: &Tensor) -> Shape {
    let mut shape = Shape::from_slice(like.shape());
    shape[0] = rows;
    shape
}

/// Makes `target` these ranges of the rows of `source`, end to end. They must lie within it.
pub(crate) fn gather(
    target: &mut Tensor,
    source: &Tensor,
    ranges: impl IntoIterator<Item = Range<usize>> + Clone,
) -> Result<()> {
    let rows = ranges.clone().into_iter().map(|range| range.len()).fold(0, usize::saturating_add);
    target.resize_on(Device::Cpu, source.dtype(), &shape_with(rows, source))?;
    let width = width(source);
    let mut next = 0;
    for range in ranges {
        copy_rows((target, next), (source, range.start), range.len(), width)?;
        next += range.len();
    }
    Ok(())
}

/// Like [`gather`], for single rows.
pub(crate) fn pick(
    target: &mut Tensor,
    source: &Tensor,
    rows: impl Iterator<Item = usize> + Clone,
) -> Result<()> {
    gather(target, source, rows.map(|row| row..row + 1))
}

/// Makes `output` a vector of these elements.
pub(crate) fn collect<T: Element>(
    output: &mut Tensor,
    elements: impl Iterator<Item = T> + Clone,
) -> Result<()> {
    let len = elements.clone().count();
    output.resized(&[len])?.iter_mut().zip(elements).for_each(|(to, element)| *to = element);
    Ok(())
}

/// Overwrites the rows of `target` from `at` on.
pub(crate) fn copy(
    target: &mut Tensor,
    at: usize,
    source: &Tensor,
    rows: Range<usize>,
) -> Result<()> {
    copy_rows((target, at), (source, rows.start), rows.len(), width(source))
}

/// Whether a tensor is the placeholder that a collection starts as, whose type means nothing.
fn is_placeholder(tensor: &Tensor) -> bool {
    tensor.shape().first() == Some(&0)
}

/// Fails unless the rows of `added` can follow those of `target`.
pub(crate) fn check_alike(target: &Tensor, added: &Tensor) -> Result<()> {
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
pub(crate) fn append(target: &mut Tensor, added: &Tensor) -> Result<()> {
    check_alike(target, added)?;
    if is_placeholder(target) { target.copy_on(Device::Cpu, added) } else { target.append(added) }
}

/// Adds `count` rows of zeros, of the type and shape of those of `like`.
pub(crate) fn grow(target: &mut Tensor, count: usize, like: &Tensor) -> Result<()> {
    append(target, &Tensor::zeros(like.dtype(), &shape_with(count, like))?)
}
