//! Has convolutions write straight into their slices of a concatenation.
//!
//! The first of them makes the whole image, and each of the others writes into the result of the one
//! before. No check is left to compare their sizes, so the facts must prove them equal.

use std::collections::HashMap;

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_graph::{Graph, NewNode, NodeId, ValueId};
use doppio_signatures::movement::Concat;

/// The axis of the channels in NHWC.
const CHANNELS: usize = 3;

/// A convolution, and the channels of the concatenation that it computes.
struct Part {
    node: NodeId,
    config: FuncConfig,
    offset: usize,
}

pub(super) fn write_in_place(graph: &mut Graph) -> Result<()> {
    graph.infer_facts();
    let nodes = graph.all_nodes();
    let positions: HashMap<_, _> = nodes.iter().copied().zip(0..).collect();
    for concat in nodes {
        let Some((mut parts, total)) = parts_of(graph, concat) else { continue };
        parts.sort_by_key(|part| positions.get(&part.node));
        let whole = graph[concat].outputs[0];
        let name = graph[whole].name.clone();
        let mut so_far = None;
        for Part { node, config, offset } in &parts {
            let config =
                config.clone().with("channel_offset", *offset)?.with("total_channels", total)?;
            let inputs = Vec::from_iter(graph[*node].inputs.iter().copied().chain(so_far));
            let mut conv = NewNode::call("PackedConv", config, inputs)?;
            conv.writes_into_last_input = so_far.is_some();
            conv.label.clone_from(&graph[*node].label);
            so_far = Some(graph.insert_one(*node, conv, &name));
        }
        graph.replace_uses(whole, so_far.expect("a concatenation has a part"));
        graph.remove(concat);
        parts.iter().for_each(|part| graph.remove(part.node));
    }
    Ok(())
}

/// The parts and the total channels of a node, if it joins convolutions that nothing else reads.
fn parts_of(graph: &Graph, concat: NodeId) -> Option<(Vec<Part>, usize)> {
    let node = &graph[concat];
    let Concat(joint) = node.op.signature()?;
    joint.existing_axis(4).filter(|&axis| axis == CHANNELS)?;
    let pixels = |value: ValueId| graph[value].fact.leading(CHANNELS);
    let mut parts = Vec::new();
    let mut total = 0;
    for &input in &node.inputs {
        let producer = graph.producer(input)?;
        let conv = &graph[producer];
        let call = conv.call().filter(|call| call.name() == "PackedConv")?;
        let is_plain = conv.inputs.len() == 3 && !call.has("total_channels");
        let is_private = graph[input].uses.len() == 1 && conv.block == node.block;
        if !is_plain || !is_private || pixels(input) != pixels(node.inputs[0]) {
            return None;
        }
        let config = call.config().without(&["channel_offset"]);
        parts.push(Part { node: producer, config, offset: total });
        total += usize::try_from(graph[input].fact.ranked()?.get(CHANNELS)?.number()?).ok()?;
    }
    Some((parts, total))
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn branches_of_one_size_need_no_concatenation() {
        let mut model = Model::new(&[2, 3, 6, 5]);
        model.conv("x", "a", [5, 3, 1]);
        model.conv("x", "b", [4, 3, 1]);
        model.conv("b", "b", [19, 4, 3]);
        model.op("Relu", ["b"], "b");
        model.concat(&["b", "a"], "y");
        model.op("Tanh", ["y"], "y");
        let expected = ["PackedConv", "PackedConv", "PackedConv", "Tanh"];
        assert_eq!(model.optimized_layers(&["y"]), expected);
    }

    #[test]
    fn branches_that_agree_only_for_some_inputs_are_still_checked() {
        let mut model = Model::new(&[1, 3, 6, 6]);
        model.conv("x", "a", [2, 3, 1]).set_arg("stride", 2);
        let conv = model.conv("x", "b", [2, 3, 2]);
        conv.set_arg("stride", 2);
        conv.set_arg("pad", 0);
        model.concat(&["a", "b"], "y");
        assert_eq!(model.optimized_layers(&["y"]), ["PackedConv", "PackedConv", "Concat"]);
    }
}
