//! Operators that move elements of any type to other positions.

mod blocks;
mod gather;
mod indices;
pub(crate) mod masks;
mod pad;
mod repeat;
mod scatter;
mod slice;
mod split;

use crate::prelude::*;
use crate::support::strings::call_mover;

register_operator! {
    Transpose = transpose;
    Concat = concat, inputs: 1..;
    Gather = gather, inputs: 2;
}

fn moved(node: &mut Node, function: &'static str, config: FuncConfig) -> Result<Value> {
    Ok(call_mover(node, function, config, &node.inputs()?, 1)?[0])
}

fn transpose(node: &mut Node) -> Result<Value> {
    let axes: Vec<usize> = node.attr_or("perm", Vec::new())?;
    moved(node, "Transpose", FuncConfig::new().with("axes", axes)?)
}

fn concat(node: &mut Node) -> Result<Value> {
    moved(node, "Concat", FuncConfig::new().with("axis", node.attr_or("axis", 1i64)?)?)
}

fn gather(node: &mut Node) -> Result<Value> {
    let config = FuncConfig::new().with("axis", node.attr_or("axis", 0i64)?)?;
    moved(node, "Gather", config.with("wrap_indices", true)?.with("exact_shape", true)?)
}
