//! Normalising channels, groups of channels, and vectors along any axes.

use super::layer::Norm;
use crate::prelude::*;
use crate::support::rearrange::reshape;

register_operator! {
    InstanceNormalization = instance, inputs: 3, widens_halves: true;
    GroupNormalization = group, inputs: 3, widens_halves: true;
    LpNormalization = lp, widens_halves: true;
    MeanVarianceNormalization = mean_variance, widens_halves: true;
}

fn epsilon(node: &Node) -> Result<f32> {
    node.attr_or("epsilon", 1e-5)
}

fn instance(node: &mut Node) -> Result<Value> {
    if node.dtype(node.input(0)?)? != DType::F32 {
        return by_reshaping(node, [0, 0, -1], [0, 0, -1]);
    }
    node.call("InstanceNorm", FuncConfig::new().with("epsilon", epsilon(node)?)?, &node.inputs()?)
}

/// Before opset 21, the scale and the bias have one element for each group.
fn group(node: &mut Node) -> Result<Value> {
    let groups: i64 = node.attr("num_groups")?;
    ensure!(groups > 0, "attribute `num_groups`: expected at least 1, found {groups}");
    let grouped = [0, groups, -1];
    if node.version() < 21 {
        by_reshaping(node, grouped, grouped)
    } else if node.dtype(node.input(0)?)? != DType::F32 {
        by_reshaping(node, grouped, [0, 0, -1])
    } else {
        let config = FuncConfig::new().with("epsilon", epsilon(node)?)?.with("group", groups)?;
        node.call("GroupNorm", config, &node.inputs()?)
    }
}

/// Normalises the last axis of one view of the input, and scales and shifts the middle axis of another.
fn by_reshaping(node: &mut Node, normalized: [i64; 3], scaled: [i64; 3]) -> Result<Value> {
    let x = node.input(0)?;
    let shape = node.op("Shape", &[x])?;
    let rows = reshape(node, x, &normalized)?;
    let y = Norm { axis: 2, epsilon: epsilon(node)? }.standardize(node, rows)?[0];
    let y = node.op("Reshape", &[y, shape])?;
    let mut y = reshape(node, y, &scaled)?;
    for (operator, input) in [("Mul", 1), ("Add", 2)] {
        let column = reshape(node, node.input(input)?, &[-1, 1])?;
        y = node.op(operator, &[y, column])?;
    }
    node.op("Reshape", &[y, shape])
}

/// A vector of zeros stays as it is.
fn lp(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let reduction = match node.attr_or("p", 2i64)? {
        1 => "ReduceL1",
        2 => "ReduceL2",
        other => bail!("attribute `p`: expected 1 or 2, found {other}"),
    };
    let axes = node.integers(&[node.attr_or("axis", -1)?])?;
    let norm = node.op(reduction, &[x, axes])?;
    let zero = node.number(0.0, x)?;
    let one = node.number(1.0, x)?;
    let is_zero = node.op("Equal", &[norm, zero])?;
    let divisor = node.op("Where", &[is_zero, one, norm])?;
    node.op("Div", &[x, divisor])
}

/// Here `epsilon` is added to the deviation, not to the variance.
fn mean_variance(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let axes = node.integers(&node.attr_or("axes", vec![0, 2, 3])?)?;
    let mean = node.op("ReduceMean", &[x, axes])?;
    let centred = node.op("Sub", &[x, mean])?;
    let squares = node.op("Mul", &[centred, centred])?;
    let variance = node.op("ReduceMean", &[squares, axes])?;
    let deviation = node.op("Sqrt", &[variance])?;
    let epsilon = node.number(node.attr_or("epsilon", 1e-9f32)?.into(), x)?;
    let divisor = node.op("Add", &[deviation, epsilon])?;
    node.op("Div", &[centred, divisor])
}
