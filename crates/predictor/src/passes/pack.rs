//! Replaces each fixed filter with the packed form that the kernels read.

use std::collections::HashMap;

use anyhow::Result;
use doppio_proto::OperatorDef;

use super::constants;
use crate::graph::{Graph, arg, is_channels_last};

pub(super) fn pack_filters(graph: &mut Graph) -> Result<()> {
    // The layout pass leaves filters to be converted.
    constants::fold(graph)?;
    let mut packed = HashMap::new();
    for mut op in std::mem::take(&mut graph.ops) {
        if let Some([out_channels, height, width, depth]) = fixed_filter(graph, &op) {
            let groups = arg(&op, "group").unwrap_or(1usize);
            let filter = packed.entry((op.input[1].clone(), groups)).or_insert_with(|| {
                let name =
                    graph.fresh_name(&format!("{}/packed", op.input[1].trim_end_matches("/NHWC")));
                let pack = OperatorDef::new("PackConvFilter", [&op.input[1]], [&name]);
                graph.ops.push(pack.with_arg("order", "NHWC").with_arg("group", groups));
                name
            });
            op.input[1].clone_from(filter);
            if op.input.len() == 2 {
                op.input
                    .push(graph.add_vector(&format!("{filter}/bias"), &vec![0.0; out_channels])?);
            }
            op.arg.retain(|argument| {
                !matches!(argument.name(), "min" | "max" | "channel_offset" | "total_channels")
            });
            if op.r#type() == "ConvRelu" {
                op.set_arg("min", 0.0);
            }
            op.set_arg("filter_shape", [out_channels, depth, height, width]);
            op.r#type = Some("PackedConv".into());
        }
        graph.ops.push(op);
    }
    Ok(())
}

fn fixed_filter(graph: &Graph, op: &OperatorDef) -> Option<[usize; 4]> {
    let wanted = matches!(op.r#type(), "Conv" | "Conv2D" | "ConvRelu") && is_channels_last(op);
    let shape = wanted.then(|| graph.float_shape(&op.input[1]))??;
    shape.try_into().ok().filter(|shape: &[usize; 4]| !shape.contains(&0))
}

#[cfg(test)]
mod tests {
    use super::super::testing::Model;

    #[test]
    fn grouped_strided_and_channels_last_filters_are_packed() {
        let mut model = Model::new(&[2, 6, 6, 6]);
        model.conv("x", "grouped", [9, 2, 3]).set_arg("group", 3);
        model.conv("x", "depthwise", [6, 1, 3]).set_arg("group", 6);
        model.conv("x", "strided", [5, 6, 5]).set_arg("stride", 2);
        let filter = model.weight(&[4, 2, 3, 6]);
        let conv = model.op("ConvRelu", ["x", &filter], "last");
        conv.set_arg("order", "NHWC");
        conv.set_arg("kernels", [2, 3]);
        assert_eq!(
            model.optimized_layers(&["grouped", "depthwise", "strided", "last"]),
            ["PackedConv"; 4]
        );
    }
}
