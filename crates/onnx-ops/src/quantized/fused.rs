//! Integer products and convolutions, with the scaling of their sums.

use super::conv::integer_conv;
use super::product::integer_product;
use super::wrapped::{channels_first, channels_last};
use crate::prelude::*;

register_operator! {
    QLinearMatMul = linear_mat_mul, inputs: 8;
    QLinearConv = linear_conv, inputs: 8..=9;
    QGemm = gemm, domain: "com.microsoft", inputs: 5..=9;
    MatMulIntegerToFloat = mat_mul_to_float, domain: "com.microsoft", inputs: 4..=7, widens_halves: true;
    DynamicQuantizeMatMul = dynamic_mat_mul, domain: "com.microsoft", inputs: 3..=5;
}

/// The codes, scale and zero point of an operand.
#[derive(Clone, Copy)]
struct Operand {
    codes: Value,
    scale: Value,
    zero_point: Option<Value>,
}

impl Operand {
    fn new(node: &Node, [codes, scale, zero_point]: [usize; 3]) -> Result<Self> {
        Ok(Self {
            codes: node.input(codes)?,
            scale: node.input(scale)?,
            zero_point: node.optional_input(zero_point),
        })
    }

    /// For a left operand, whose scale and zero point run down the rows if they are vectors.
    fn by_rows(self, node: &mut Node) -> Result<Self> {
        let is_single = node.fact(self.scale).shape().is_some_and(|shape| shape[..] == [1]);
        if node.rank(self.scale) != Some(1) || node.rank(self.codes) == Some(1) || is_single {
            return Ok(self);
        }
        let last = node.integers(&[1])?;
        Ok(Self { scale: node.op("Unsqueeze", &[self.scale, last])?, ..self })
    }
}

/// The sums of a product, and what one step of them stands for.
fn product(node: &mut Node, a: Operand, b: Operand) -> Result<[Value; 2]> {
    let a = a.by_rows(node)?;
    let sums = integer_product(node, [a.codes, b.codes], [a.zero_point, b.zero_point])?;
    Ok([sums, step(node, a, b)?])
}

fn step(node: &mut Node, a: Operand, b: Operand) -> Result<Value> {
    let scales = [node.cast(a.scale, DType::F32)?, node.cast(b.scale, DType::F32)?];
    node.op("Mul", &scales)
}

fn scaled(node: &mut Node, [sums, factor]: [Value; 2]) -> Result<Value> {
    let sums = node.cast(sums, DType::F32)?;
    node.op("Mul", &[sums, factor])
}

/// A step in units of the scale at input `index`.
fn relative(node: &mut Node, step: Value, index: usize) -> Result<Value> {
    let scale = node.cast(node.input(index)?, DType::F32)?;
    node.op("Div", &[step, scale])
}

/// Rounds steps to codes around the zero point at input `index`.
fn rounded(node: &mut Node, steps: Value, index: usize) -> Result<Value> {
    let one = node.number(1.0, steps)?;
    let inputs = [Some(steps), Some(one), node.optional_input(index)];
    Ok(node.op_many("QuantizeLinear", &inputs, &[], 1)?[0])
}

fn linear_mat_mul(node: &mut Node) -> Result<Value> {
    let a = Operand::new(node, [0, 1, 2])?;
    let b = Operand::new(node, [3, 4, 5])?;
    let is_byte = |operand: Operand| matches!(node.dtype(operand.codes), Ok(DType::U8 | DType::I8));
    let [sums, step] =
        if is_byte(a) && is_byte(b) { product(node, a, b)? } else { float_product(node, a, b)? };
    let factor = relative(node, step, 6)?;
    let steps = scaled(node, [sums, factor])?;
    rounded(node, steps, 7)
}

/// Like [`product`], for codes that are floats of eight bits.
fn float_product(node: &mut Node, a: Operand, b: Operand) -> Result<[Value; 2]> {
    let mut centered = |operand: Operand, axis: i64| {
        let codes = operand.codes;
        let zero_point = operand.zero_point.context("a zero point is missing")?;
        let sizes = node.op("Shape", &[zero_point])?;
        let ones =
            node.op_with("ConstantOfShape", &[sizes], &[("value", Tensor::scalar(1.0f32).into())])?;
        node.op_with("DequantizeLinear", &[codes, ones, zero_point], &[("axis", axis.into())])
    };
    let operands = [centered(a, -2)?, centered(b, -1)?];
    let a = a.by_rows(node)?;
    Ok([node.op("MatMul", &operands)?, step(node, a, b)?])
}

pub(super) fn linear_conv(node: &mut Node) -> Result<Value> {
    let x = Operand::new(node, [0, 1, 2])?;
    let filter = Operand::new(node, [3, 4, 5])?;
    let images = channels_first(node, x.codes)?;
    let bias = node.optional_input(8);
    let sums = integer_conv(node, [images, filter.codes], [x.zero_point, filter.zero_point], bias)?;
    let step = step(node, x, filter)?;
    let factor = relative(node, step, 6)?;
    let steps = node.op("DequantizeLinear", &[sums, factor])?;
    let y = rounded(node, steps, 7)?;
    channels_last(node, y)
}

/// The bias is in steps of the sums. Without a scale for it, the result stays real.
fn gemm(node: &mut Node) -> Result<Value> {
    let mut a = Operand::new(node, [0, 1, 2])?;
    let mut b = Operand::new(node, [3, 4, 5])?;
    for (operand, name) in [(&mut a, "transA"), (&mut b, "transB")] {
        if node.attr_or(name, false)? {
            operand.codes = node.op("Transpose", &[operand.codes])?;
        }
    }
    let [mut sums, step] = product(node, a, b)?;
    if let Some(bias) = node.optional_input(6) {
        sums = node.op("Add", &[sums, bias])?;
    }
    let alpha = node.number(node.attr_or("alpha", 1.0f32)?.into(), step)?;
    let step = node.op("Mul", &[step, alpha])?;
    if node.optional_input(7).is_none() {
        return scaled(node, [sums, step]);
    }
    let factor = relative(node, step, 7)?;
    let steps = scaled(node, [sums, factor])?;
    rounded(node, steps, 8)
}

fn real_product(node: &mut Node, a: Operand, b: Operand, bias: Option<Value>) -> Result<Value> {
    let product = product(node, a, b)?;
    let y = scaled(node, product)?;
    bias.map_or(Ok(y), |bias| node.op("Add", &[y, bias]))
}

fn mat_mul_to_float(node: &mut Node) -> Result<Value> {
    real_product(
        node,
        Operand::new(node, [0, 2, 4])?,
        Operand::new(node, [1, 3, 5])?,
        node.optional_input(6),
    )
}

fn dynamic_mat_mul(node: &mut Node) -> Result<Value> {
    let parts = node.op_many("DynamicQuantizeLinear", &[Some(node.input(0)?)], &[], 3)?;
    let a = Operand { codes: parts[0], scale: parts[1], zero_point: Some(parts[2]) };
    real_product(node, a, Operand::new(node, [1, 2, 3])?, node.optional_input(4))
}
