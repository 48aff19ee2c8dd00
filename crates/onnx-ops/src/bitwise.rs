//! Logic on flags, and on the bits of integers.

use crate::prelude::*;
use crate::support::elementwise::Pairwise;
use crate::support::numbers::is_integer;

register_operator! {
    Not = |node| logic(node, "Not");
    And = |node| logic(node, "And"), inputs: 2, since: 7;
    Or = |node| logic(node, "Or"), inputs: 2, since: 7;
    Xor = |node| logic(node, "Xor"), inputs: 2, since: 7;
    BitwiseNot = complement;
    BitwiseAnd = |node| bitwise(node, "BitwiseAnd", |a, b| Some(a & b)), inputs: 2;
    BitwiseOr = |node| bitwise(node, "BitwiseOr", |a, b| Some(a | b)), inputs: 2;
    BitwiseXor = |node| bitwise(node, "BitwiseXor", |a, b| Some(a ^ b)), inputs: 2;
    BitShift = shift, inputs: 2;
}

type Formula = fn(i128, i128) -> Option<i128>;

fn logic(node: &mut Node, function: &str) -> Result<Value> {
    node.call(function, FuncConfig::new(), &node.inputs()?)
}

/// The routine for a formula, if the node's inputs are integers.
fn on_integers(node: &Node, name: &'static str, integers: Formula) -> Result<Pairwise> {
    for input in node.inputs()? {
        let dtype = node.dtype(input)?;
        ensure!(is_integer(dtype), "expected integers, found {dtype}");
    }
    Ok(Pairwise { name, floats: |_, _| f64::NAN, integers, output: None })
}

fn bitwise(node: &mut Node, name: &'static str, formula: Formula) -> Result<Value> {
    on_integers(node, name, formula)?.or_function(node, name, &[DType::I32, DType::I64])
}

fn complement(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let ones = node.constant(Tensor::scalar(-1i64));
    let ones = node.cast(ones, node.dtype(x)?)?;
    node.op("BitwiseXor", &[x, ones])
}

/// A count that is negative, or at least the width, shifts every bit out.
fn shift(node: &mut Node) -> Result<Value> {
    fn limited(count: i128) -> i128 {
        if (0..64).contains(&count) { count } else { 64 }
    }
    let formula: Formula = match node.attr::<String>("direction")?.as_str() {
        "LEFT" => |x, count| Some(x << limited(count)),
        "RIGHT" => |x, count| Some(x >> limited(count)),
        other => bail!("attribute `direction`: expected LEFT or RIGHT, found {other:?}"),
    };
    node.apply(on_integers(node, "BitShift", formula)?)
}
