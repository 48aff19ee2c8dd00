//! Lets attention find its heads where they lie, in place of the steps that rearrange them.
//!
//! Those are the transpositions between `[batch, length, heads, width]` and `[batch, heads, length,
//! width]`, and the copies that give each head of queries the keys and values that it shares.

use anyhow::Result;
use doppio_graph::pattern::{any, call, call_with_more};
use doppio_graph::{Graph, NewNode, Node, ValueId, rewrite};
use doppio_signatures::attention::Attention;

use crate::passes::parts::{made_by, permutation};

const HEADS_AND_LENGTH: [usize; 4] = [0, 2, 1, 3];

pub(in crate::passes) fn read_in_place(graph: &mut Graph) -> Result<()> {
    let attention = &call_with_more("Attention", [any(), any(), any()]);
    rewrite(graph, attention, |graph, found| {
        let node = found.node(graph, attention);
        let Some(keys) = node.op.signature::<Attention>() else { return Ok(None) };
        let mut inputs = node.inputs.clone();
        let mut length_first = keys.length_first;
        if let [Some(k), Some(v)] = [1, 2].map(|operand| unrepeated(graph, inputs[operand]))
            && graph[k].fact.ranked().map(|dims| &dims[1])
                == graph[v].fact.ranked().map(|dims| &dims[1])
            && length_first == [false; 4]
        {
            inputs[1..3].copy_from_slice(&[k, v]);
        }
        for (input, length_first) in inputs[..3].iter_mut().zip(&mut length_first) {
            if let Some(x) = unswapped(graph, *input) {
                *input = x;
                *length_first ^= true;
            }
        }
        (inputs != node.inputs).then(|| reordered(node, inputs, length_first)).transpose()
    })?;

    let swapped = &call("Transpose", [attention]);
    rewrite(graph, swapped, |graph, found| {
        let node = found.node(graph, attention);
        let keys = node.op.signature::<Attention>().filter(|_| node.outputs.len() == 1);
        let keys = keys.filter(|_| graph[found[attention]].fact.rank() == Some(4));
        let (Some(keys), Some(_)) = (keys, unswapped(graph, found[swapped])) else {
            return Ok(None);
        };
        let mut length_first = keys.length_first;
        length_first[3] ^= true;
        reordered(node, node.inputs.clone(), length_first).map(Some)
    })
}

fn reordered(attention: &Node, inputs: Vec<ValueId>, length_first: [bool; 4]) -> Result<NewNode> {
    let config = attention.call().expect("it is a function").config().without(&["length_first"]);
    NewNode::call("Attention", config.with("length_first", length_first)?, inputs)
}

fn unswapped(graph: &Graph, value: ValueId) -> Option<ValueId> {
    permutation(graph, value).filter(|(_, axes)| *axes == HEADS_AND_LENGTH).map(|(x, _)| x)
}

/// The `x` whose heads `value` repeats, each several times in a row.
fn unrepeated(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let [expanded, joined_sizes] = made_by(graph, value, "Reshape")?.inputs[..] else {
        return None;
    };
    let [spread, sizes] = made_by(graph, expanded, "Expand")?.inputs[..] else { return None };
    let [x, axes] = made_by(graph, spread, "Unsqueeze")?.inputs[..] else { return None };
    let [_, heads, _, width] = graph[x].fact.ranked()? else { return None };
    let [batch, _, copies, length, _] = &graph[sizes].fact.elements.as_ref()?[..] else {
        return None;
    };
    let [own_batch, own_heads, _, own_length, own_width] = graph[expanded].fact.ranked()? else {
        return None;
    };
    let joined = graph[joined_sizes].fact.elements.as_ref()?;
    let joined = if joined.iter().all(|size| size.is_non_negative()) {
        joined
    } else {
        graph[value].fact.ranked()?
    };
    let [joined_batch, joined_heads, joined_length, joined_width] = joined else { return None };
    let repeats = graph[axes].fact.numbers()? == [2]
        && [own_heads, own_width, joined_width] == [heads, width, width]
        && joined_heads.surely_equals(&(heads * copies))
        && [batch, own_batch].iter().any(|size| size.surely_equals(joined_batch))
        && [length, own_length].iter().any(|size| size.surely_equals(joined_length));
    repeats.then_some(x)
}
