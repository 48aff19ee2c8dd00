//! A maximum is the same among codes as among the numbers that they stand for.

use anyhow::Result;
use doppio_graph::{Graph, NewNode, NodeId, ValueId};
use doppio_tensor::{DType, Tensor};

use super::followers::{decoded, encoded};
use super::{move_channels, producer};
use crate::quantized::layer::Encoding;

/// Replaces a `MaxPool` of images that are decoded before it and encoded after it.
pub(super) fn pool_codes(graph: &mut Graph, pool: NodeId) -> Result<()> {
    let Some(call) = graph[pool].call().filter(|call| call.name() == "MaxPool") else {
        return Ok(());
    };
    let config = call.config().clone().with("order", "NHWC")?;
    let is_planar = config.get::<Vec<usize>>("kernels").is_ok_and(|sizes| sizes.len() == 2);
    let Some((codes, encoding, last)) = kept_encoding(graph, pool).filter(|_| is_planar) else {
        return Ok(());
    };
    let name = graph[graph[last].outputs[0]].name.clone();
    let row = [encoding.scale, encoding.rounding.zero_point as f32];
    let encodings = Tensor::from_slice(&[2, 2], [row, row].as_flattened())?;
    let encodings = graph.add_constant(&format!("{name}/encodings"), encodings);
    let images = move_channels(codes, 4, <[_]>::rotate_left)?;
    let images = graph.insert_one(last, images, &format!("{}/NHWC", graph[codes].name));
    let mut maxima = NewNode::call("Int8MaxPool", config, [encodings, images])?;
    maxima.label.clone_from(&graph[pool].label);
    let maxima = graph.insert_one(last, maxima, &format!("{name}/NHWC"));
    graph.replace(last, move_channels(maxima, 4, <[_]>::rotate_right)?);
    Ok(())
}

/// The unsigned codes before a node, their encoding, and the node that encodes its result likewise.
fn kept_encoding(graph: &Graph, node: NodeId) -> Option<(ValueId, Encoding, NodeId)> {
    let (codes, before) = decoded(graph, producer(graph, graph[node].inputs[0])?)?;
    let (last, after) = encoded(graph, node)?;
    let is_kept = [before.dtype, after.dtype] == [DType::U8; 2]
        && before.scale == after.scale
        && before.rounding.zero_point == after.rounding.zero_point
        && before.rounding.limits == after.rounding.limits;
    is_kept.then_some((codes, before, last))
}
