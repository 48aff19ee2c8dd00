//! The standard's `Attention`. Its softmax is in `float32`, whatever `softmax_precision` says.

use super::{Operands, config, head_count, pair, size_of_axis};
use crate::prelude::*;

register_operator! {
    Attention = attention, inputs: 3..=7, widens_halves: true;
}

/// `q, k, v, mask?, past keys?, past values?, lengths? → y, keys, values, scores`.
fn attention(node: &mut Node) -> Result<Vec<Value>> {
    let q = node.input(0)?;
    let side_by_side = match node.rank(q) {
        Some(rank) => rank == 3,
        None => node.find_attr::<i64>("q_num_heads")?.is_some(),
    };
    let heads = match side_by_side {
        true => [head_count(node, "q_num_heads")?, head_count(node, "kv_num_heads")?],
        false => [1, 1],
    };
    let mut operands = Operands::new([q, node.input(1)?, node.input(2)?]);
    operands.mask = match node.optional_input(3) {
        Some(mask) if node.dtype(mask)? != DType::Bool => Some(node.cast(mask, DType::F32)?),
        flags => flags,
    };
    let past = pair(node, 4)?;
    if past.is_some() || node.output_count() > 1 {
        operands.prepend(node, past, side_by_side.then_some(heads[1]))?;
    }
    if let Some(lengths) = node.optional_input(6) {
        ensure!(past.is_none(), "`nonpad_kv_seqlen` cannot go with `past_key`");
        // The queries are the last of each sample's keys.
        let queries = size_of_axis(node, q, if side_by_side { 1 } else { 2 })?;
        operands.offsets = Some(node.op("Sub", &[lengths, queries])?);
        operands.lengths = Some(lengths);
    }

    let mode = node.attr_or("qk_matmul_output_mode", 0usize)?;
    let stage = *["scaled", "capped", "masked", "weights"].get(mode).with_context(|| {
        format!("attribute `qk_matmul_output_mode`: expected 0 to 3, found {mode}")
    })?;
    let after =
        if node.attr_or("is_causal", false)? { 0 } else { window(node, "right_window_size")? };
    let config = config(node, heads)?
        .with("softcap", node.attr_or("softcap", 0.0f32)?)?
        .with("before", window(node, "left_window_size")?)?
        .with("after", after)?
        .with("scores", stage)?;
    let [_, keys, values] = operands.qkv;
    let count = if node.output_count() > 3 { 2 } else { 1 };
    let mut outputs = operands.attend(node, config, count)?;
    outputs.splice(1..1, [keys, values]);
    Ok(outputs)
}

fn window(node: &Node, name: &str) -> Result<i64> {
    let size = node.attr_or(name, -1)?;
    ensure!(size >= -1, "attribute `{name}`: expected -1 or more, found {size}");
    Ok(size)
}
