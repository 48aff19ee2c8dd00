//! Arithmetic on two or more tensors, with NumPy's broadcasting.

use crate::prelude::*;
use crate::support::elementwise::Pairwise;

register_operator! {
    Add = |node| binary(node, ADD), inputs: 2, since: 7, widens_halves: true;
    Sub = |node| binary(node, SUB), inputs: 2, since: 7, widens_halves: true;
    Mul = |node| binary(node, MUL), inputs: 2, since: 7, widens_halves: true;
    Div = |node| binary(node, DIV), inputs: 2, since: 7, widens_halves: true;
    Sum = |node| fold(node, "Add"), inputs: 1.., widens_halves: true;
    Mean = mean, inputs: 1.., widens_halves: true;
}

const ADD: Pairwise =
    Pairwise { name: "Add", floats: |a, b| a + b, integers: |a, b| Some(a + b), output: None };
const SUB: Pairwise =
    Pairwise { name: "Sub", floats: |a, b| a - b, integers: |a, b| Some(a - b), output: None };
const MUL: Pairwise = Pairwise {
    name: "Mul",
    floats: |a, b| a * b,
    integers: |a, b| Some(a.wrapping_mul(b)),
    output: None,
};
const DIV: Pairwise =
    Pairwise { name: "Div", floats: |a, b| a / b, integers: i128::checked_div, output: None };

/// The function of the same name for the types that it takes, and the formula for the others.
fn binary(node: &mut Node, formula: Pairwise) -> Result<Value> {
    let inputs = node.inputs()?;
    match node.dtype(inputs[0])? {
        DType::F32 | DType::F64 | DType::I32 | DType::I64 => {
            node.call(formula.name, FuncConfig::new(), &inputs)
        }
        _ => Ok(node.run(formula, &inputs)),
    }
}

/// Combines all inputs with an operator of two, from left to right.
fn fold(node: &mut Node, operator: &str) -> Result<Value> {
    let inputs = node.inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |so_far, &next| node.op(operator, &[so_far, next]))
}

fn mean(node: &mut Node) -> Result<Value> {
    let sum = fold(node, "Add")?;
    let count = node.number(node.inputs()?.len() as f64, sum)?;
    node.op("Div", &[sum, count])
}
