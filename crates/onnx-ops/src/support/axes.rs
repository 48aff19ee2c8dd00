//! Lists of axes, which newer opsets take as inputs and older ones as attributes.

use crate::prelude::*;

/// The input at `index`, or else a constant with the integers of the attribute `name`, if either is
/// given. One routine then serves every opset.
pub(crate) fn input_or_attribute(
    node: &mut Node,
    index: usize,
    name: &str,
) -> Result<Option<Value>> {
    match node.find_attr::<Vec<i64>>(name)? {
        Some(integers) => node.integers(&integers).map(Some),
        None => Ok(node.optional_input(index)),
    }
}

/// Turns axes that may count from the end into indices below `rank`, and refuses repeats.
pub(crate) fn resolve_axes(axes: impl IntoIterator<Item = i64>, rank: usize) -> Result<Shape> {
    let mut resolved = Shape::new();
    for axis in axes {
        let index = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&index), "axis {axis} is listed twice");
        resolved.push(index);
    }
    Ok(resolved)
}

/// The axes that an attribute lists, or else all.
pub(crate) fn axes_or_all(axes: Option<&[i64]>, rank: usize) -> Result<Shape> {
    match axes {
        Some(axes) => resolve_axes(axes.iter().copied(), rank),
        None => Ok((0..rank).collect()),
    }
}

/// The axes that the input at `index` lists, or else the first `count`.
pub(crate) fn axes_or_first(
    inputs: Inputs,
    index: usize,
    count: usize,
    rank: usize,
) -> Result<Shape> {
    match inputs.optional(index)? {
        Some(_) => resolve_axes(inputs.integers(index)?, rank),
        None => resolve_axes(0..count as i64, rank),
    }
}

/// What [`axes_or_first`] gives in every run.
pub(crate) fn known_axes(axes: Option<&Fact>, count: usize, rank: usize) -> Option<Shape> {
    match axes {
        Some(axes) => resolve_axes(axes.numbers()?, rank).ok(),
        None => resolve_axes(0..count as i64, rank).ok(),
    }
}
