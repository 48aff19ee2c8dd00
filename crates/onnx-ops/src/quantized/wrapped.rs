//! ONNX Runtime's quantised forms of ordinary operators: each decodes its operands, calls the ordinary
//! operator and encodes the result.

use doppio_onnx_import::Attribute;

use super::fused::linear_conv;
use super::linear::{dequantize, quantize};
use crate::prelude::*;
use crate::support::rearrange::permute;

register_operator! {
    QuantizeLinear = quantize, domain: "com.microsoft", inputs: 2..=3;
    DequantizeLinear = dequantize, domain: "com.microsoft", inputs: 2..=3;
    QLinearConv = linear_conv, domain: "com.microsoft", inputs: 8..=9;
    QLinearAdd = |node| binary(node, "Add"), domain: "com.microsoft", inputs: 7..=8;
    QLinearMul = |node| binary(node, "Mul"), domain: "com.microsoft", inputs: 7..=8;
    QLinearSigmoid = |node| unary(node, |node, x| node.op("Sigmoid", &[x])),
        domain: "com.microsoft", inputs: 4..=5;
    QLinearLeakyRelu = |node| unary(node, leaky_relu), domain: "com.microsoft", inputs: 4..=5;
    QLinearSoftmax = |node| unary(node, softmax), domain: "com.microsoft", inputs: 4..=5;
    QLinearReduceMean = |node| unary(node, reduce_mean), domain: "com.microsoft", inputs: 4..=5;
    QLinearAveragePool = |node| unary(node, |node, x| pool(node, "AveragePool", x)),
        domain: "com.microsoft", inputs: 4..=5;
    QLinearGlobalAveragePool = |node| unary(node, |node, x| pool(node, "GlobalAveragePool", x)),
        domain: "com.microsoft", inputs: 4..=5;
    QLinearConcat = concat, domain: "com.microsoft", inputs: 5..;
    QLinearWhere = choose, domain: "com.microsoft", inputs: 9;
}

/// The numbers that the three inputs from `first` on stand for.
fn decoded(node: &mut Node, first: usize) -> Result<Value> {
    let inputs =
        [Some(node.input(first)?), Some(node.input(first + 1)?), node.optional_input(first + 2)];
    Ok(node.op_many("DequantizeLinear", &inputs, &[], 1)?[0])
}

/// Codes of the type of input `like`, by the two inputs from `scale` on.
fn encoded(node: &mut Node, y: Value, scale: usize, like: usize) -> Result<Value> {
    let dtype = node.dtype(node.input(like)?)?;
    let inputs = [Some(y), Some(node.input(scale)?), node.optional_input(scale + 1)];
    Ok(node.op_many("QuantizeLinear", &inputs, &[("output_dtype", dtype.into())], 1)?[0])
}

fn unary(node: &mut Node, operator: fn(&mut Node, Value) -> Result<Value>) -> Result<Value> {
    let x = decoded(node, 0)?;
    let y = operator(node, x)?;
    encoded(node, y, 3, 0)
}

fn binary(node: &mut Node, operator: &str) -> Result<Value> {
    let operands = [decoded(node, 0)?, decoded(node, 3)?];
    let y = node.op(operator, &operands)?;
    encoded(node, y, 6, 0)
}

fn concat(node: &mut Node) -> Result<Value> {
    let firsts = (2..node.operands().len()).step_by(3);
    let parts = firsts.map(|first| decoded(node, first)).collect::<Result<Vec<_>>>()?;
    let y = node.op_with("Concat", &parts, &[("axis", node.attr::<i64>("axis")?.into())])?;
    encoded(node, y, 0, 2)
}

fn choose(node: &mut Node) -> Result<Value> {
    let inputs = [node.input(0)?, decoded(node, 1)?, decoded(node, 4)?];
    let y = node.op("Where", &inputs)?;
    encoded(node, y, 7, 1)
}

fn leaky_relu(node: &mut Node, x: Value) -> Result<Value> {
    node.op_with("LeakyRelu", &[x], &[("alpha", node.attr_or("alpha", 0.01f32)?.into())])
}

fn softmax(node: &mut Node, x: Value) -> Result<Value> {
    let axis = [("axis", node.attr_or("axis", -1i64)?.into())];
    if node.attr::<i64>("opset")? >= 13 {
        return node.op_with("Softmax", &[x], &axis);
    }
    let rows = node.op_with("Flatten", &[x], &axis)?;
    let inputs = [node.op("Softmax", &[rows])?, node.op("Shape", &[x])?];
    node.op_with("Reshape", &inputs, &[("allowzero", true.into())])
}

fn reduce_mean(node: &mut Node, x: Value) -> Result<Value> {
    let axes = node.integers(&node.attr::<Vec<i64>>("axes")?)?;
    node.op_with("ReduceMean", &[x, axes], &[("keepdims", node.attr_or("keepdims", true)?.into())])
}

fn pool(node: &mut Node, operator: &str, x: Value) -> Result<Value> {
    let mut attributes: Vec<(&str, Attribute)> = Vec::new();
    for name in ["kernel_shape", "strides", "pads"] {
        attributes.extend(node.find_attr::<Vec<i64>>(name)?.map(|list| (name, list.into())));
    }
    for name in ["ceil_mode", "count_include_pad"] {
        attributes.push((name, node.attr_or(name, false)?.into()));
    }
    attributes.push(("auto_pad", node.attr_or("auto_pad", String::new())?.as_str().into()));
    let x = channels_first(node, x)?;
    let y = node.op_with(operator, &[x], &attributes)?;
    channels_last(node, y)
}

/// Moves the channels to the second axis, if the attribute `channels_last` is set.
pub(super) fn channels_first(node: &mut Node, images: Value) -> Result<Value> {
    reordered(node, images, |axes| axes.rotate_right(1))
}

/// The reverse of [`channels_first`].
pub(super) fn channels_last(node: &mut Node, images: Value) -> Result<Value> {
    reordered(node, images, |axes| axes.rotate_left(1))
}

fn reordered(node: &mut Node, images: Value, rotate: fn(&mut [i64])) -> Result<Value> {
    if !node.attr_or("channels_last", false)? {
        return Ok(images);
    }
    let rank = node.rank(images).filter(|&rank| rank > 2);
    let mut axes =
        Vec::from_iter(0..rank.context("`channels_last` needs images of a known rank")? as i64);
    rotate(&mut axes[1..]);
    permute(node, images, axes)
}
