//! ONNX Runtime's `GroupQueryAttention`, whose cache may be longer than what it holds.

use doppio_function_registry::BufferArg;
use doppio_graph::KvCache;
use doppio_signatures::attention::Heads;

use super::rotary::Rotary;
use super::{Operands, config, head_count, pair, refuse, split};
use crate::prelude::*;
use crate::support::rearrange::reshape;
use crate::support::sizes::size_at;

register_operator! {
    GroupQueryAttention = group_query, domain: "com.microsoft", inputs: 7..=17, widens_halves: true;
}

fn group_query(node: &mut Node) -> Result<[Value; 3]> {
    let inputs = [(12, "k_scale"), (13, "v_scale"), (16, "query_seqlens")];
    refuse(node, &inputs, &["sliding_window_cache", "qk_output"])?;
    let heads = [head_count(node, "num_heads")?, head_count(node, "kv_num_heads")?];
    let mut qkv = unpacked(node, heads)?;
    let total = node.input(6)?;
    let spans = node.run_many(Spans, &[qkv[0], node.input(5)?, total], 2);
    let [offsets, lengths] = [spans[0], spans[1]];

    for (index, name) in ["q_norm_epsilon", "k_norm_epsilon"].into_iter().enumerate() {
        if let Some(scale) = node.optional_input(14 + index) {
            let epsilon = node.attr_or(name, node.attr_or("qk_norm_epsilon", 1e-6f32)?)?;
            let vectors = reshape(node, qkv[index], &[0, 0, heads[index], -1])?;
            let vectors = node.op_with(
                "RMSNormalization",
                &[vectors, scale],
                &[("epsilon", epsilon.into())],
            )?;
            qkv[index] = reshape(node, vectors, &[0, 0, -1])?;
        }
        if node.attr_or("do_rotary", false)? {
            let interleaved = node.attr_or("rotary_interleaved", false)?;
            let rotary = Rotary { heads: heads[index] as usize, turned: 0, interleaved };
            let positions = node.optional_input(9).unwrap_or(offsets);
            qkv[index] = node.run(rotary, &[qkv[index], node.input(7)?, node.input(8)?, positions]);
        }
    }
    let past = pair(node, 3)?;
    for (index, new) in qkv[1..].iter_mut().enumerate() {
        let mut inputs = vec![*new, offsets, total];
        inputs.extend(past.map(|past| past[index]));
        *new = node.run(UpdateCache { heads: heads[1] as usize }, &inputs);
    }

    let sinks = match node.optional_input(11) {
        None if node.attr_or("smooth_softmax", 0i64)? == 1 => {
            Some(node.constant(Tensor::zeros(DType::F32, &[heads[0] as usize])?))
        }
        given => given,
    };
    // The window counts the query's own position.
    let before = node.attr_or("local_window_size", -1i64)?.saturating_sub(1);
    let config = config(node, heads)?
        .with("softcap", node.attr_or("softcap", 0.0f32)?)?
        .with("before", before)?
        .with("after", if node.attr_or("causal", true)? { 0 } else { -1 })?;
    let mask = node.optional_input(10);
    let operands = Operands { qkv, mask, offsets: Some(offsets), lengths: Some(lengths), sinks };
    Ok([operands.attend(node, config, 1)?[0], qkv[1], qkv[2]])
}

/// The queries, keys and values, which may lie side by side in the first input.
fn unpacked(node: &mut Node, [heads, kv_heads]: [i64; 2]) -> Result<[Value; 3]> {
    let first = node.input(0)?;
    if let Some([k, v]) = pair(node, 1)? {
        return Ok([first, k, v]);
    }
    let vectors = reshape(node, first, &[0, 0, heads + 2 * kv_heads, -1])?;
    let sizes = node.integers(&[heads, kv_heads, kv_heads])?;
    let [q, k, v] = split(node, vectors, 2, Some(sizes))?.map(|x| reshape(node, x, &[0, 0, -1]));
    Ok([q?, k?, v?])
}

/// `q, last positions, total → offsets, lengths`: where each sample's new tokens start and end.
///
/// If the tokens are as many as the total, they are a first prompt, which may be padded at its end.
#[derive(Debug)]
struct Spans;

impl Routine for Spans {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(DType::I64, [Dim::UNKNOWN]); 2]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let [batch, tokens, _] = inputs.tensor(0)?.dims().context("`query`")?;
        inputs.tensor(1)?.expect_len(batch).context("`seqlens_k`")?;
        let total = inputs.integer(2)?.context("`total_sequence_length` is missing")?;
        let tokens = tokens as i64;
        let lengths = inputs.integers(1)?.map(|last| last.saturating_add(1));
        let offset = |length: i64| if tokens == total { 0 } else { length.saturating_sub(tokens) };
        if let Some(length) = lengths.clone().find(|&length| length > total || offset(length) < 0) {
            bail!("`seqlens_k`: a length of {length} does not fit {tokens} new tokens of {total}");
        }
        let offsets = outputs[0].tensor_mut().resized(&[batch])?.iter_mut();
        offsets.zip(lengths.clone()).for_each(|(to, length)| *to = offset(length));
        let ends = outputs[1].tensor_mut().resized(&[batch])?.iter_mut();
        ends.zip(lengths).for_each(|(to, length)| *to = length);
        Ok(())
    }
}

/// `new, offsets, total, past? → present`: each sample's past up to its offset, the new vectors, and
/// zeros up to the total or the length of the past.
#[derive(Debug)]
struct UpdateCache {
    heads: usize,
}

impl Routine for UpdateCache {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let size = |axis: usize| size_at(inputs[0], 3, axis);
        let heads = Dim::from(self.heads);
        let width = size(2).exact_div(&heads);
        vec![Fact::new(DType::F32, [size(0), heads, Dim::UNKNOWN, width])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let new = inputs.tensor(0)?;
        let sizes @ Heads { batch, count, length, width, .. } =
            Heads::of(&BufferArg::from(new), self.heads)?;
        let total = usize::try_from(inputs.integer(2)?.unwrap_or(0)).unwrap_or(0);
        let offsets = inputs.tensor(1)?.data::<i64>()?;
        let vectors = new.data::<f32>()?;
        let vector =
            |sample, head, position| &vectors[sizes.start(sample, head, position)..][..width];

        let cache = inputs.blob(3).and_then(Blob::downcast_ref::<KvCache>);
        let is_appending = |cache: &&KvCache| {
            let held = cache.shape()[2];
            total.checked_sub(length) == Some(held)
                && offsets.iter().all(|&offset| offset as usize == held)
        };
        if let Some(cache) = cache.filter(is_appending) {
            outputs[0].set(cache.append([batch, count, length, width], vector)?);
            return Ok(());
        }
        let copy = cache.map(KvCache::to_tensor).transpose()?;
        let past = if cache.is_some() { copy.as_ref() } else { inputs.optional(3)? };
        let (past, held): (&[f32], _) = match past {
            Some(past) => {
                let [_, _, held, _] = past.dims().context("the past")?;
                past.expect_shape(&[batch, count, held, width]).context("the past")?;
                (past.data()?, held)
            }
            None => (&[], 0),
        };
        let capacity = total.max(held);
        let fits = |&offset: &i64| offset as usize <= held && offset as usize + length <= capacity;
        ensure!(
            offsets.len() == batch && offsets.iter().all(fits),
            "cannot put {new} at {offsets:?} in a past of {held} tokens"
        );
        let present = outputs[0].tensor_mut().resized(&[batch, count, capacity, width])?;
        for (index, head) in present.chunks_exact_mut((capacity * width).max(1)).enumerate() {
            let sample = index / count;
            let (kept, rest) = head.split_at_mut(offsets[sample] as usize * width);
            let (added, unused) = rest.split_at_mut(length * width);
            kept.copy_from_slice(&past[index * held * width..][..kept.len()]);
            for (position, place) in added.chunks_exact_mut(width).enumerate() {
                place.copy_from_slice(vector(sample, index % count, position));
            }
            unused.fill(0.0);
        }
        Ok(())
    }

    fn appends_to(&self) -> Option<usize> {
        Some(3)
    }
}
