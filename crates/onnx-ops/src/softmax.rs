//! Softmax and its relatives. Before opset 13 they work on all the axes from `axis` on.

use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::lanes::Lanes;

register_operator! {
    Softmax = softmax, widens_halves: true;
    LogSoftmax = |node| along_axis(node, log_softmax), widens_halves: true;
    Hardmax = |node| along_axis(node, hardmax), widens_halves: true;
}

fn axis(node: &Node) -> Result<i64> {
    node.attr_or("axis", if node.version() < 13 { 1 } else { -1 })
}

/// Imports a node by a formula for one axis.
fn along_axis(
    node: &mut Node,
    formula: fn(&mut Node, Value, i64) -> Result<Value>,
) -> Result<Value> {
    let x = node.input(0)?;
    let axis = axis(node)?;
    if node.version() >= 13 || is_last(node, x, axis) {
        return formula(node, x, axis);
    }
    let rows = node.op_with("Flatten", &[x], &[("axis", axis.into())])?;
    let y = formula(node, rows, 1)?;
    let shape = node.op("Shape", &[x])?;
    node.op_with("Reshape", &[y, shape], &[("allowzero", true.into())])
}

fn is_last(node: &Node, x: Value, axis: i64) -> bool {
    axis == -1 || node.rank(x).is_some_and(|rank| rank as i64 - 1 == axis)
}

fn softmax(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let axis = axis(node)?;
    if node.dtype(x)? == DType::F32 && (node.version() < 13 || is_last(node, x, axis)) {
        return node.call("Softmax", FuncConfig::new().with("axis", axis)?, &[x]);
    }
    along_axis(node, |node, x, axis| {
        let axes = node.integers(&[axis])?;
        let [_, powers] = exponentials(node, x, axes)?;
        let sum = node.op("ReduceSum", &[powers, axes])?;
        node.op("Div", &[powers, sum])
    })
}

/// The exponential of a maximum is 1, which would swallow the others if they are tiny. So whole and
/// fractional parts are summed apart, and the logarithm gets the sum less that 1.
fn log_softmax(node: &mut Node, x: Value, axis: i64) -> Result<Value> {
    let axes = node.integers(&[axis])?;
    let [shifted, powers] = exponentials(node, x, axes)?;
    let wholes = node.op("Floor", &[powers])?;
    let fractions = node.op("Sub", &[powers, wholes])?;
    let maxima = node.op("ReduceSum", &[wholes, axes])?;
    let others = node.op("ReduceSum", &[fractions, axes])?;
    let minus_one = node.number(-1.0, x)?;
    let rest = node.op("Sum", &[maxima, minus_one, others])?;
    let log_sum = node.op("Log1p", &[rest])?;
    node.op("Sub", &[shifted, log_sum])
}

/// `x` less its maximum, and the exponentials of that, which cannot overflow.
fn exponentials(node: &mut Node, x: Value, axes: Value) -> Result<[Value; 2]> {
    let largest = node.op("ReduceMax", &[x, axes])?;
    let shifted = node.op("Sub", &[x, largest])?;
    Ok([shifted, node.op("Exp", &[shifted])?])
}

fn hardmax(node: &mut Node, x: Value, axis: i64) -> Result<Value> {
    let indices = node.op_with("ArgMax", &[x], &[("axis", axis.into())])?;
    let flags = node.run(FlagIndices { axis }, &[x, indices]);
    node.cast(flags, node.dtype(x)?)
}

/// `x, indices → flags`: in the shape of `x`, with one set in each lane along the axis.
#[derive(Debug)]
struct FlagIndices {
    axis: i64,
}

impl Routine for FlagIndices {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(DType::Bool)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let flags = resized(&mut outputs[0], DType::Bool, x.shape())?.data_mut()?;
        for (lane, chosen) in Lanes::of(x, self.axis)?.iter().zip(inputs.integers(1)?) {
            (0..).zip(lane).for_each(|(index, at)| flags[at] = index == chosen);
        }
        Ok(())
    }
}
