//! The reshapes and transpositions that operators expand into.

use crate::prelude::*;

/// A size of 0 keeps that of `x`, and -1 takes what is left.
pub(crate) fn reshape(node: &mut Node, x: Value, sizes: &[i64]) -> Result<Value> {
    let sizes = node.integers(sizes)?;
    node.op("Reshape", &[x, sizes])
}

/// Puts the axes of `x` in this order.
pub(crate) fn permute(
    node: &mut Node,
    x: Value,
    axes: impl IntoIterator<Item = i64>,
) -> Result<Value> {
    node.op_with("Transpose", &[x], &[("perm", Vec::from_iter(axes).into())])
}
