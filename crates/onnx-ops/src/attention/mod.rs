//! Attention. Every form of the scaled dot-product kind ends in the function `Attention`, except
//! `FlexAttention`, whose subgraphs need the whole matrix of scores.

mod flex;
mod grouped;
mod linear;
mod multi_head;
mod rotary;
mod standard;

use crate::prelude::*;
use crate::support::rearrange::{permute, reshape};

/// The inputs of the function, whose signature says what each means.
struct Operands {
    qkv: [Value; 3],
    mask: Option<Value>,
    offsets: Option<Value>,
    lengths: Option<Value>,
    sinks: Option<Value>,
}

impl Operands {
    fn new(qkv: [Value; 3]) -> Self {
        Self { qkv, mask: None, offsets: None, lengths: None, sinks: None }
    }

    /// The result and, for a `count` of 2, the scores.
    fn attend(self, node: &mut Node, config: FuncConfig, count: usize) -> Result<Vec<Value>> {
        let optional = [self.mask, self.offsets, self.lengths, self.sinks];
        let given = optional.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let mut inputs = Vec::from(self.qkv);
        for input in &optional[..given] {
            inputs.push(input.map_or_else(|| node.integers(&[]), Ok)?);
        }
        node.call_many("Attention", config, &inputs, count)
    }

    /// Puts the cached keys and values before the new ones, with their heads apart.
    fn prepend(
        &mut self,
        node: &mut Node,
        past: Option<[Value; 2]>,
        heads: Option<i64>,
    ) -> Result<()> {
        for (index, new) in self.qkv[1..].iter_mut().enumerate() {
            if let Some(heads) = heads {
                *new = split_heads(node, *new, heads)?;
            }
            if let Some(past) = past {
                *new = node.op_with("Concat", &[past[index], *new], &[("axis", 2i64.into())])?;
            }
        }
        self.offsets = past.map(|[keys, _]| size_of_axis(node, keys, 2)).transpose()?;
        Ok(())
    }
}

/// The keys for these heads, and for the node's `scale`. ONNX Runtime writes 0 for the default.
fn config(node: &Node, [heads, kv_heads]: [i64; 2]) -> Result<FuncConfig> {
    let config = FuncConfig::new().with("heads", heads)?.with("kv_heads", kv_heads)?;
    match node.find_attr::<f32>("scale")? {
        Some(scale) if scale != 0.0 => config.with("scale", scale),
        _ => Ok(config),
    }
}

fn head_count(node: &Node, name: &str) -> Result<i64> {
    let count: i64 = node.attr(name)?;
    ensure!(
        (1..=i32::MAX.into()).contains(&count),
        "attribute `{name}`: {count} is no number of heads"
    );
    Ok(count)
}

/// The inputs at `first` and after it, which are given together or not at all.
fn pair(node: &Node, first: usize) -> Result<Option<[Value; 2]>> {
    match [first, first + 1].map(|index| node.optional_input(index)) {
        [None, None] => Ok(None),
        _ => Ok(Some([node.input(first)?, node.input(first + 1)?])),
    }
}

/// A vector of one element, for an axis that does not count from the end.
fn size_of_axis(node: &mut Node, x: Value, axis: i64) -> Result<Value> {
    node.op_with("Shape", &[x], &[("start", axis.into()), ("end", (axis + 1).into())])
}

/// `[batch, length, heads * width] → [batch, heads, length, width]`.
fn split_heads(node: &mut Node, x: Value, heads: i64) -> Result<Value> {
    let vectors = reshape(node, x, &[0, 0, heads, -1])?;
    permute(node, vectors, [0, 2, 1, 3])
}

/// Three parts of an axis, with these sizes or else equal ones.
fn split(node: &mut Node, x: Value, axis: i64, sizes: Option<Value>) -> Result<[Value; 3]> {
    let mut attributes = vec![("axis", axis.into())];
    attributes.extend(sizes.is_none().then(|| ("num_outputs", 3i64.into())));
    let parts = node.op_many("Split", &[Some(x), sizes], &attributes, 3)?;
    Ok([parts[0], parts[1], parts[2]])
}

/// Fails if the node has one of these inputs, or a value other than 0 for one of these attributes.
fn refuse(node: &Node, inputs: &[(usize, &str)], attributes: &[&str]) -> Result<()> {
    for &(index, name) in inputs {
        ensure!(node.optional_input(index).is_none(), "input `{name}` is not supported");
    }
    for name in attributes {
        ensure!(!node.attr_or(name, false)?, "attribute `{name}` is not supported");
    }
    Ok(())
}
