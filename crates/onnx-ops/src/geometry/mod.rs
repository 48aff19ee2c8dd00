//! Boxes, regions, and sampling images between their pixels.

mod grid;
mod patches;
mod regions;
mod stencil;
mod suppression;

/// The coordinates of the element at `position` of a shape, from the last axis to the first.
fn unravel(mut position: usize, shape: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    shape.iter().enumerate().rev().map(move |(axis, size)| {
        let coordinate = position % size;
        position /= size;
        (axis, coordinate)
    })
}
