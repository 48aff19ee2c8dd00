//! Has convolutions write straight into their slices of a concatenation.
//!
//! This gives one name several writers, so only passes that keep the operators' order may follow.

use std::collections::HashMap;

use super::extent::{Extents, output_channels};
use crate::graph::{Graph, arg, is_channels_last};

pub(super) fn write_in_place(graph: &mut Graph) {
    let (reads, extents) = (graph.read_counts(), Extents::of(graph));
    // Convolutions with one reader and no residual, with their positions and channels.
    let mut movable = HashMap::new();
    for op in std::mem::take(&mut graph.ops) {
        let joins_channels = matches!(op.r#type(), "Concat" | "DepthConcat")
            && arg(&op, "axis").map_or(is_channels_last(&op), |axis: i64| axis == 3 || axis == -1)
            && arg(&op, "add_axis") != Some(true)
            && op.output.iter().skip(1).all(|name| !reads.contains_key(name))
            && op.input.iter().all(|name| extents.same_pixels(name, &op.input[0]));
        let parts: Option<Vec<(usize, usize)>> =
            op.input.iter().map(|name| movable.get(name).copied()).collect();
        if let Some(parts) = parts.filter(|_| joins_channels) {
            let (mut offset, total) =
                (0, parts.iter().map(|&(_, channels)| channels).sum::<usize>());
            for (position, channels) in parts {
                let conv = &mut graph.ops[position];
                conv.output[0].clone_from(&op.output[0]);
                conv.set_arg("channel_offset", offset);
                conv.set_arg("total_channels", total);
                offset += channels;
            }
            continue;
        }
        if let Some(channels) = output_channels(&op)
            .filter(|_| op.input.len() == 3 && reads.get(&op.output[0]) == Some(&1))
        {
            movable.insert(op.output[0].clone(), (graph.ops.len(), channels));
        }
        graph.ops.push(op);
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::Model;

    #[test]
    fn branches_of_one_size_need_no_concatenation() {
        let mut model = Model::new(&[2, 3, 6, 5]);
        model.conv("x", "a", [5, 3, 1]);
        model.conv("x", "b", [4, 3, 1]);
        model.conv("b", "b", [19, 4, 3]);
        model.op("Relu", ["b"], "b");
        model.concat(&["b", "a"], "y");
        model.op("Tanh", ["y"], "y");
        assert_eq!(
            model.optimized_layers(&["y"]),
            ["PackedConv", "PackedConv", "PackedConv", "Tanh"]
        );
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
