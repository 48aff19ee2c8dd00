//! ONNX Runtime's `Attention`, which projects its input, and `MultiHeadAttention`, which does not.

use super::{Operands, config, head_count, pair, refuse, size_of_axis, split};
use crate::prelude::*;
use crate::support::buffers::collect;

register_operator! {
    Attention = projecting, domain: "com.microsoft", inputs: 2..=7, widens_halves: true;
    MultiHeadAttention = multi_head, domain: "com.microsoft", inputs: 1..=10, widens_halves: true;
}

/// `x, weights, bias?, padding?, past?, mask? → y, present`. A cache is a stack of keys and values.
fn projecting(node: &mut Node) -> Result<Vec<Value>> {
    refuse(node, &[(6, "past_sequence_length")], &["do_rotary", "past_present_share_buffer"])?;
    let heads = head_count(node, "num_heads")?;
    let projection = [0, 1, 2].map(|index| node.optional_input(index));
    let projected = node.op_many("Gemm", &projection, &[], 1)?[0];
    let sizes = node.find_attr::<Vec<i64>>("qkv_hidden_sizes")?;
    let sizes = sizes.map(|sizes| node.integers(&sizes)).transpose()?;
    let mut operands = Operands::new(split(node, projected, 2, sizes)?);
    let past = match node.optional_input(4) {
        Some(stack) => {
            let [keys, values] = [0i64, 1].map(|index| node.constant(Tensor::scalar(index)));
            Some([node.op("Gather", &[stack, keys])?, node.op("Gather", &[stack, values])?])
        }
        None => None,
    };
    if past.is_some() || node.output_count() > 1 {
        operands.prepend(node, past, Some(heads))?;
    }
    let [y, keys, values] = attend(node, operands, heads, 3)?;
    if node.output_count() == 1 {
        return Ok(vec![y]);
    }
    let axes = node.integers(&[0])?;
    let layers = [node.op("Unsqueeze", &[keys, axes])?, node.op("Unsqueeze", &[values, axes])?];
    Ok(vec![y, node.op_with("Concat", &layers, &[("axis", 0i64.into())])?])
}

/// `q, k, v, bias?, padding?, mask?, past keys?, past values? → y, keys, values`.
fn multi_head(node: &mut Node) -> Result<[Value; 3]> {
    refuse(node, &[(8, "past_sequence_length"), (9, "cache_indirection")], &[])?;
    let heads = head_count(node, "num_heads")?;
    let [k, v] = pair(node, 1)?.context("packed queries, keys and values are not supported")?;
    let mut qkv = [node.input(0)?, k, v];
    // Keys and values with their heads apart come from a cache, and have their bias already.
    let is_cached = node.rank(k) == Some(4);
    if let Some(bias) = node.optional_input(3) {
        let width = size_of_axis(node, qkv[0], 2)?;
        let all = size_of_axis(node, bias, 0)?;
        let both = node.op("Add", &[width, width])?;
        let rest = node.op("Sub", &[all, both])?;
        let sizes = node.op_with("Concat", &[width, width, rest], &[("axis", 0i64.into())])?;
        let biases = split(node, bias, 0, Some(sizes))?;
        for (x, bias) in qkv.iter_mut().zip(biases).take(if is_cached { 1 } else { 3 }) {
            *x = node.op("Add", &[*x, bias])?;
        }
    }
    let mut operands = Operands::new(qkv);
    let past = pair(node, 6)?;
    if past.is_some() || node.output_count() > 1 {
        operands.prepend(node, past, (!is_cached).then_some(heads))?;
    }
    attend(node, operands, heads, 4)
}

/// The result, keys and values. Both operators have their additive mask as input 5.
fn attend(
    node: &mut Node,
    mut operands: Operands,
    heads: i64,
    padding: usize,
) -> Result<[Value; 3]> {
    let [_, keys, values] = operands.qkv;
    let mut masks = Vec::from_iter(node.optional_input(5));
    if let Some(padding) = node.optional_input(padding) {
        let penalty = node.attr_or("mask_filter_value", -10_000.0)?;
        masks.push(node.run(PaddingMask { penalty }, &[padding, keys]));
    }
    operands.mask = (!masks.is_empty()).then(|| node.op("Sum", &masks)).transpose()?;
    let after = if node.attr_or("unidirectional", false)? { 0 } else { -1 };
    let config = config(node, [heads; 2])?.with("after", after)?;
    Ok([operands.attend(node, config, 1)?[0], keys, values])
}

/// `padding, keys → mask`, which adds a penalty to the scores of padded keys.
///
/// `padding` has a 0 for each such key, for all of a sample's queries or for each. Or it is a vector
/// of where each sample's keys end, which may go on with where they start.
#[derive(Debug)]
struct PaddingMask {
    penalty: f32,
}

impl Routine for PaddingMask {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(DType::F32, [Dim::UNKNOWN, 1i64.into(), Dim::UNKNOWN, Dim::UNKNOWN])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let padding = inputs.tensor(0)?;
        let (&[batch, keys, _] | &[batch, _, keys, _]) = inputs.tensor(1)?.shape() else {
            bail!("expected keys of 3 or 4 dimensions");
        };
        let score = |is_real: bool| if is_real { 0.0 } else { self.penalty };
        let mask = outputs[0].tensor_mut();
        match *padding.shape() {
            // The longest form goes on with running totals, which follow from the ends.
            [len] if len == batch || len == 2 * batch || len == 3 * batch + 2 => {
                let bounds = collect(inputs.integers(0)?)?;
                let rows = mask.resized(&[batch, 1, 1, keys])?.chunks_exact_mut(keys.max(1));
                for (sample, row) in rows.enumerate() {
                    let start = if len == 2 * batch { bounds[batch + sample] } else { 0 };
                    let real = start..bounds[sample];
                    (0..).zip(row).for_each(|(key, mask)| *mask = score(real.contains(&key)));
                }
            }
            [samples, ref queries @ .., last] if last == keys && queries.len() <= 1 => {
                let mask = mask.resized(&[samples, 1, queries.iter().product(), keys])?.iter_mut();
                mask.zip(inputs.integers(0)?).for_each(|(mask, flag)| *mask = score(flag > 0));
            }
            _ => bail!("{padding} is no padding mask for {batch} samples of {keys} keys"),
        }
        Ok(())
    }
}
