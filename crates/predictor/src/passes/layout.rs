//! Keeps images channels-last from one convolution to the next, which is what the kernels run
//! fastest on. Conversions go only where an operator needs the other order.

use std::collections::{HashMap, HashSet};

use doppio_proto::OperatorDef;

use crate::graph::{Graph, arg, is_channels_last, is_pointwise};

/// Where each axis of NCHW is in NHWC.
const MOVED_AXIS: [i64; 4] = [0, 3, 1, 2];

struct Rewriter<'a, 'w> {
    graph: &'a mut Graph<'w>,
    /// For each original name, its channels-last form, which is known to have four dimensions.
    channels_last: HashMap<String, String>,
    /// Original names that so far exist only in that form.
    unconverted: HashSet<String>,
}

pub(super) fn prefer_channels_last(graph: &mut Graph) {
    let (ops, reads) = (std::mem::take(&mut graph.ops), graph.read_counts());
    let mut rewriter =
        Rewriter { graph, channels_last: HashMap::new(), unconverted: HashSet::new() };
    for mut op in ops {
        // Further outputs, such as saved statistics, could depend on the layout.
        let one_result = op.output.iter().skip(1).all(|name| !reads.contains_key(name));
        let images = if one_result { rewriter.switch(&mut op) } else { 0 };
        for (index, input) in op.input.iter_mut().enumerate() {
            if index < images {
                *input = rewriter.as_channels_last(input)
            } else {
                rewriter.restore(input)
            }
        }
        if images > 0 {
            let name = rewriter.graph.fresh_name(&format!("{}/NHWC", op.output[0]));
            rewriter.unconverted.insert(op.output[0].clone());
            rewriter.channels_last.insert(std::mem::replace(&mut op.output[0], name.clone()), name);
        }
        rewriter.graph.ops.push(op);
    }
    rewriter.graph.outputs.clone().iter().for_each(|output| rewriter.restore(output));
}

impl Rewriter<'_, '_> {
    /// If `op` should run channels-last, sets its arguments so and returns how many of its first
    /// inputs need that layout. Otherwise returns 0.
    fn switch(&self, op: &mut OperatorDef) -> usize {
        let ready =
            op.input.iter().take_while(|&name| self.channels_last.contains_key(name)).count();
        let (first_ready, all_ready) = (ready > 0, ready == op.input.len());
        let has_fixed_filter = op
            .input
            .get(1)
            .and_then(|name| self.graph.float_shape(name))
            .is_some_and(|shape| shape.len() == 4);
        match op.r#type() {
            _ if is_pointwise(op) => ready,
            "Add" | "Sub" | "Mul" | "Div" | "Sum" | "Mean" | "Max" | "Min"
                if all_ready && arg(op, "broadcast") != Some(true) =>
            {
                ready
            }
            _ if is_channels_last(op) => 0,
            // The filters of both orders differ as the images do.
            "Conv" | "Conv2D" | "ConvRelu" | "ConvTranspose" if has_fixed_filter => {
                with_nhwc_order(op, 2)
            }
            "AffineChannel" | "AveragePool" | "AveragePool2D" | "ChannelShuffle" | "GroupNorm"
            | "InstanceNorm" | "LRN" | "MaxPool" | "MaxPool2D" | "PRelu" | "PadImage"
            | "ResizeNearest" | "SpatialBN"
                if first_ready =>
            {
                with_nhwc_order(op, 1)
            }
            "Concat" | "DepthConcat" if all_ready && arg(op, "add_axis") != Some(true) => {
                let Ok(axis) = doppio_tensor::resolve_axis(arg(op, "axis").unwrap_or(1), 4) else {
                    return 0;
                };
                op.arg.clear();
                op.set_arg("axis", MOVED_AXIS[axis]);
                ready
            }
            _ => 0,
        }
    }

    fn as_channels_last(&mut self, name: &str) -> String {
        if let Some(converted) = self.channels_last.get(name) {
            return converted.clone();
        }
        let converted = self.graph.fresh_name(&format!("{name}/NHWC"));
        self.graph.ops.push(OperatorDef::new("NCHW2NHWC", [name], [&converted]));
        self.channels_last.insert(name.to_owned(), converted.clone());
        converted
    }

    fn restore(&mut self, name: &str) {
        if self.unconverted.remove(name) {
            self.graph.ops.push(OperatorDef::new("NHWC2NCHW", [&self.channels_last[name]], [name]));
        }
    }
}

fn with_nhwc_order(op: &mut OperatorDef, images: usize) -> usize {
    op.set_arg("order", "NHWC");
    images
}

#[cfg(test)]
mod tests {
    use super::super::testing::Model;

    #[test]
    fn images_are_converted_once_each_way() {
        let mut model = Model::new(&[2, 3, 9, 7]);
        model.conv("x", "y", [6, 3, 3]);
        model.op("LRN", ["y"], "y").arg =
            [("size", 3.0), ("alpha", 0.1), ("beta", 0.75)].map(Model::number).into();
        model.op("ChannelShuffle", ["y"], "y").set_arg("group", 2);
        model.op("InstanceNorm", ["y", "w6", "w6"], "y");
        model.op("GroupNorm", ["y", "w6", "w6"], "y").set_arg("group", 3);
        model.op("PRelu", ["y", "w6"], "y");
        model.op("PadImage", ["y"], "y").set_arg("pad", 1);
        model.op("ResizeNearest", ["y"], "y").set_arg("width_scale", 2.0);
        model.op("MaxPool", ["y"], "y").set_arg("kernel", 2);
        let filter = model.weight(&[6, 6, 2, 2]);
        model.op("ConvTranspose", ["y", &filter, "w6"], "y").set_arg("kernel", 2);
        model.op("AveragePool", ["y"], "pooled").set_arg("global_pooling", 1);
        model.op("Mul", ["y", "pooled"], "y");
        model.concat(&["y", "y"], "y").set_arg("axis", -1);
        model.named_weight("w6", &[6]);
        let types = model.optimized_types(&["y"]);
        let conversions: Vec<_> = types
            .iter()
            .enumerate()
            .filter(|(_, name)| name.contains("2N"))
            .map(|pair| pair.0)
            .collect();
        assert_eq!(conversions, [0, types.len() - 1], "{types:?}");
    }

    #[test]
    fn other_operators_see_the_original_order() {
        let mut model = Model::new(&[1, 3, 4, 5]);
        model.conv("x", "y", [2, 3, 1]);
        model.op("Flatten", ["y"], "flat");
        assert_eq!(
            model.optimized_types(&["flat", "y"]),
            ["NCHW2NHWC", "PackedConv", "NHWC2NCHW", "Flatten"]
        );
    }
}
