//! Sizes and positions that an operator is given as an input, in a run and as facts.

use doppio_symbolic::MAX_RANK;

use crate::prelude::*;

/// The input at `index`, which lists sizes.
pub(crate) fn sizes(inputs: Inputs, index: usize) -> Result<Shape> {
    let size = |size: i64| {
        usize::try_from(size)
            .ok()
            .with_context(|| format!("input {index}: the size {size} is negative"))
    };
    inputs.integers(index)?.map(size).collect()
}

/// The input at `index`, which lists how many of the `steps` each example of a batch has.
pub(crate) fn sequence_lengths(
    inputs: Inputs,
    index: usize,
    batch: usize,
    steps: usize,
) -> Result<Shape> {
    let lengths = sizes(inputs, index)?;
    ensure!(
        lengths.len() == batch && lengths.iter().all(|&len| len <= steps),
        "expected {batch} lengths of at most {steps}, found {lengths:?}"
    );
    Ok(lengths)
}

/// What is known about a list of sizes, if its length is.
pub(crate) fn size_dims(list: &Fact) -> Option<Vec<Dim>> {
    if let Some(elements) = &list.elements {
        return Some(elements.iter().cloned().map(as_size).collect());
    }
    let len = list.shape()?.first().copied().filter(|&len| len <= MAX_RANK)?;
    Some(vec![Dim::UNKNOWN; len])
}

/// A negative number is no size. It fails the run, so nothing need be said about it.
pub(crate) fn as_size(dim: Dim) -> Dim {
    if dim.number().is_some_and(|size| size < 0) { Dim::UNKNOWN } else { dim }
}

/// The element of a vector of one integer, or of a scalar.
pub(crate) fn only_element(fact: &Fact) -> Dim {
    match fact.elements.as_deref() {
        Some([element]) => element.clone(),
        _ => Dim::UNKNOWN,
    }
}

/// The size of one axis, as an operator sees it that accepts only this rank.
pub(crate) fn size_at(x: &Fact, rank: usize, axis: usize) -> Dim {
    x.at_rank(rank).map_or(Dim::UNKNOWN, |dims| dims[axis].clone())
}

/// A tensor with these dimensions, if they are known.
pub(crate) fn shaped(dtype: impl Into<Option<DType>>, dims: Option<Vec<Dim>>) -> Fact {
    match dims {
        Some(dims) => Fact::new(dtype, dims),
        None => Fact::of_type(dtype),
    }
}

/// A tensor with this many dimensions, if that is known.
pub(crate) fn of_rank(dtype: impl Into<Option<DType>>, rank: Option<usize>) -> Fact {
    shaped(dtype, rank.map(|rank| vec![Dim::UNKNOWN; rank]))
}

/// A tensor with the type and rank of `x`.
pub(crate) fn any_sizes(x: &Fact) -> Fact {
    of_rank(x.dtype, x.rank())
}

/// A tensor like `x`, but for its size on one axis.
pub(crate) fn with_size(x: &Fact, axis: i64, size: impl FnOnce(&Dim) -> Dim) -> Fact {
    let dims = || {
        let mut dims = x.ranked()?.to_vec();
        let axis = resolve_axis(axis, dims.len()).ok()?;
        dims[axis] = as_size(size(&dims[axis]));
        Some(dims)
    };
    shaped(x.dtype, dims())
}

/// Where an index lies from the start, if a negative one counts from the end of `len` elements.
#[inline]
pub(crate) fn from_start(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index }).ok()
}

/// Resolves an index that may count from the end.
pub(crate) fn resolve_index(index: i64, len: usize) -> Result<usize> {
    let position = from_start(index, len).filter(|&position| position < len);
    position.with_context(|| format!("index {index} is out of range for an axis of {len}"))
}

/// A shape as `[outer, len, inner]` around one axis.
pub(crate) fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

/// A shape with another size on one axis.
pub(crate) fn replaced(shape: &[usize], axis: usize, size: usize) -> Shape {
    let mut shape = Shape::from_slice(shape);
    shape[axis] = size;
    shape
}
