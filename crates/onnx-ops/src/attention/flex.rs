//! Attention whose scores and weights each pass through a subgraph.

use super::size_of_axis;
use crate::prelude::*;
use crate::support::rearrange::permute;

register_operator! {
    FlexAttention = flex, domain: "ai.onnx.preview", inputs: 3;
}

fn flex(node: &mut Node) -> Result<Value> {
    let dtype = node.dtype(node.input(0)?)?;
    let working = if dtype == DType::F64 { dtype } else { DType::F32 };
    let q = node.cast(node.input(0)?, working)?;
    let k = for_each_query_head(node, 1, q)?;
    let v = for_each_query_head(node, 2, q)?;
    let k = permute(node, k, [0, 1, 3, 2])?;
    let scale = match node.find_attr::<f32>("scale")? {
        Some(scale) => node.number(scale.into(), q)?,
        None => {
            let width = size_of_axis(node, q, 3)?;
            let width = node.cast(width, working)?;
            let root = node.op("Sqrt", &[width])?;
            node.op("Reciprocal", &[root])?
        }
    };
    let products = node.op("MatMul", &[q, k])?;
    let scores = node.op("Mul", &[products, scale])?;
    let scores = node.cast(scores, node.attr_or("softmax_precision", working)?)?;
    let scores = modified(node, "score_mod", scores)?;
    let weights = node.op("Softmax", &[scores])?;
    let weights = modified(node, "prob_mod", weights)?;
    let weights = node.cast(weights, working)?;
    let y = node.op("MatMul", &[weights, v])?;
    node.cast(y, dtype)
}

/// An input in the type of `q`, with each head repeated for the heads of `q` that share it.
fn for_each_query_head(node: &mut Node, input: usize, q: Value) -> Result<Value> {
    let x = node.cast(node.input(input)?, node.dtype(q)?)?;
    let heads = size_of_axis(node, q, 1)?;
    let heads = node.op("Squeeze", &[heads])?;
    let shared = size_of_axis(node, x, 1)?;
    let group = node.op("Div", &[heads, shared])?;
    let [zero, one] = [0i64, 1].map(|number| node.constant(Tensor::scalar(number)));
    let query_heads = node.op("Range", &[zero, heads, one])?;
    let indices = node.op("Div", &[query_heads, group])?;
    node.op_with("Gather", &[x, indices], &[("axis", 1i64.into())])
}

/// What the subgraph in an attribute makes of `x`, if there is one.
fn modified(node: &mut Node, name: &str, x: Value) -> Result<Value> {
    let Ok(graph) = node.subgraph(name) else { return Ok(x) };
    match node.inline(graph, &[x])?[..] {
        [y] => Ok(y),
        _ => bail!("attribute `{name}`: expected a graph with one output"),
    }
}
