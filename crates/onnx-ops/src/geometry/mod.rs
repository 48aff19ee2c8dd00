//! Boxes, regions, and sampling images between their pixels.

mod grid;
mod patches;
mod regions;
mod stencil;
mod suppression;

use crate::prelude::*;

/// The coordinates of the element at `position` of a shape, from the last axis to the first.
fn unravel(mut position: usize, shape: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    shape.iter().enumerate().rev().map(move |(axis, size)| {
        let coordinate = position % size;
        position /= size;
        (axis, coordinate)
    })
}

/// The count of elements in a shape that may be absurd.
fn volume(shape: &[usize]) -> usize {
    shape.iter().fold(1, |volume, &size| volume.saturating_mul(size))
}

/// The sizes in a vector of integers.
fn sizes(inputs: Inputs, index: usize) -> Result<Shape> {
    let size = |size: i64| size.try_into().with_context(|| format!("a size is negative: {size}"));
    inputs.integers(index)?.map(size).collect()
}

fn of_rank(dtype: Option<DType>, rank: Option<usize>) -> Fact {
    rank.map_or(Fact::of_type(dtype), |rank| Fact::new(dtype, vec![Dim::UNKNOWN; rank]))
}
