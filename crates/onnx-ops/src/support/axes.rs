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
