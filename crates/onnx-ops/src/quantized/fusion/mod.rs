//! Finds the layers of a quantised model, and makes each one integer kernel.
//!
//! A model spells a layer in one of two ways. Either a float layer stands between `DequantizeLinear` and
//! `QuantizeLinear`, or an integer product is followed by its scaling. `sources` reads both. `followers`
//! then takes in whatever rounds the result, or adds it to other codes. This runs before constants are
//! folded, which would turn the weights into floats.

mod followers;
mod pools;
mod sources;

use std::sync::Arc;

use anyhow::Result;
use doppio_blob::Blob;
use doppio_function_registry::FuncConfig;
use doppio_graph::{Graph, NewNode, Node, NodeId, Op, ValueId};

use self::followers::Followers;
use self::pools::pool_codes;
use self::sources::Source;
use super::layer::{Finish, PackQuantized, QuantizedLayer};
use crate::support::lists::vector;

/// Replaces each quantised product or convolution that has constant weights, and pools codes as they are.
pub fn fuse_quantized(graph: &mut Graph) -> Result<()> {
    for id in graph.all_nodes() {
        if !graph.contains(id) {
            continue;
        }
        if let Some(source) = Source::ending_in(graph, id) {
            let followers = Followers::of(graph, id, &source);
            replace(graph, source, followers)?;
        } else {
            pool_codes(graph, id)?;
        }
    }
    Ok(())
}

/// What is left unread is for the predictor's passes to remove.
fn replace(graph: &mut Graph, source: Source, followers: Followers) -> Result<()> {
    let Source { x, zero_point, weights, order, form, window, scales, .. } = source;
    let Followers { last, bias, finish, other } = followers;
    let name = graph[graph[last].outputs[0]].name.clone();
    let absent = graph.add_constant("", Blob::default());
    let pack = NewNode::new(Op::Routine(Arc::new(PackQuantized { form, order })), weights);
    let packed = graph.insert_one(graph.start(Graph::ROOT), pack, &format!("{name}/packed"));
    let scales = match scales {
        sources::Scales::Value(scales) => scales,
        sources::Scales::Fixed(scales) => {
            graph.add_constant(&format!("{name}/scales"), vector(&scales)?)
        }
    };
    let rank = window.as_ref().map(|(_, filter)| filter.len());
    let mut channels_last = |images: ValueId| {
        let Some(rank) = rank else { return Ok(images) };
        let name = format!("{}/NHWC", graph[images].name);
        anyhow::Ok(graph.insert_one(last, move_channels(images, rank, <[_]>::rotate_left)?, &name))
    };
    let mut inputs = vec![
        channels_last(x)?,
        zero_point.unwrap_or(absent),
        packed,
        scales,
        bias.unwrap_or(absent),
    ];
    if let (Finish::Sum { .. }, Some(other)) = (finish, other) {
        inputs.push(channels_last(other)?);
    }
    let mut layer =
        NewNode::new(Op::Routine(Arc::new(QuantizedLayer { form, window, finish })), inputs);
    if let Some(rank) = rank {
        layer.label.clone_from(&graph[last].label);
        let y = graph.insert_one(last, layer, &format!("{name}/NHWC"));
        layer = move_channels(y, rank, <[_]>::rotate_right)?;
    }
    graph.replace(last, layer);
    Ok(())
}

fn move_channels(images: ValueId, rank: usize, rotate: fn(&mut [usize], usize)) -> Result<NewNode> {
    let mut axes = Vec::from_iter(0..rank);
    rotate(&mut axes[1..], 1);
    NewNode::call("Transpose", FuncConfig::new().with("axes", axes)?, [images])
}

fn producer(graph: &Graph, value: ValueId) -> Option<&Node> {
    graph.producer(value).map(|node| &graph[node])
}

/// The one node that reads the first output of `node`, if it is in the same block.
fn only_reader(graph: &Graph, node: NodeId) -> Option<NodeId> {
    let uses = &graph[*graph[node].outputs.first()?].uses;
    let reader = uses.first().filter(|_| uses.len() == 1)?.node;
    (graph[reader].block == graph[node].block).then_some(reader)
}

/// An input of a node, unless it is left out.
fn optional(graph: &Graph, node: &Node, index: usize) -> Option<ValueId> {
    let is_absent = |&input: &ValueId| graph.is_constant(input) && graph.tensor(input).is_none();
    node.inputs.get(index).copied().filter(|input| !is_absent(input))
}

/// Whether a value surely is one number, or a vector with one for each of `channels`.
fn is_by_channel(graph: &Graph, value: ValueId, channels: usize) -> bool {
    graph[value]
        .fact
        .shape()
        .is_some_and(|shape| [&[][..], &[1], &[channels]].contains(&&shape[..]))
}
