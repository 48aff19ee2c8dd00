//! Keeps images channels-last (NHWC) from one convolution to the next, which is what the kernels
//! run fastest on.
//!
//! Each convolution with a fixed filter switches to NHWC, between two transpositions. Any later node
//! that can work in either order follows, if its images already exist in NHWC. The transpositions
//! back are left for whatever needs NCHW, and the others die unread.

use std::collections::HashMap;

use anyhow::Result;
use doppio_function_registry::__private::Call;
use doppio_function_registry::FuncConfig;
use doppio_graph::{BlockId, Graph, NewNode, NodeId, Op, ValueId};
use doppio_signatures::convolution::Order;
use doppio_signatures::movement::Concat;

/// The axis of NCHW that each axis of NHWC is.
pub(super) const TO_NHWC: [usize; 4] = [0, 2, 3, 1];
/// The reverse, which is also where each axis of NCHW is in NHWC.
const TO_NCHW: [usize; 4] = [0, 3, 1, 2];

pub(super) fn prefer_channels_last(graph: &mut Graph) -> Result<()> {
    let mut forms = NhwcForms::default();
    for id in graph.all_nodes() {
        let Some((op, images)) = forms.switched(graph, id)? else { continue };
        let mut inputs = graph[id].inputs.clone();
        for image in &mut inputs[..images] {
            *image = forms.convert(graph, *image, id)?;
        }
        let nhwc_name = |&output: &ValueId| format!("{}/NHWC", graph[output].name);
        let names = Vec::from_iter(graph[id].outputs.iter().map(nhwc_name));
        let label = graph[id].label.clone();
        let switched = graph.insert(id, NewNode { label, ..NewNode::new(op, inputs) }, &names);
        let result = graph[switched].outputs[0];
        let restored = graph.replace(id, transpose(result, TO_NCHW)?);
        forms.0.insert((graph[switched].block, restored), result);
    }
    Ok(())
}

fn transpose(image: ValueId, axes: [usize; 4]) -> Result<NewNode> {
    NewNode::call("Transpose", FuncConfig::new().with("axes", axes)?, [image])
}

/// The NHWC form of each four-dimensional value that has one, by the block that can read it.
#[derive(Default)]
struct NhwcForms(HashMap<(BlockId, ValueId), ValueId>);

impl NhwcForms {
    fn find(&self, graph: &Graph, value: ValueId, reader: NodeId) -> Option<ValueId> {
        let blocks = [graph.block_of(value), graph[reader].block];
        blocks.into_iter().find_map(|block| self.0.get(&(block, value))).copied()
    }

    fn convert(&mut self, graph: &mut Graph, value: ValueId, reader: NodeId) -> Result<ValueId> {
        if let Some(form) = self.find(graph, value, reader) {
            return Ok(form);
        }
        // One copy of a filter serves every block.
        let is_filter = graph.tensor(value).is_some_and(|tensor| tensor.rank() == 4);
        let anchor = if is_filter { graph.start(Graph::ROOT) } else { reader };
        let name = format!("{}/NHWC", graph[value].name);
        let form = graph.insert_one(anchor, transpose(value, TO_NHWC)?, &name);
        self.0.insert((graph[anchor].block, value), form);
        Ok(form)
    }

    /// If a node should work in NHWC: its operation then, and how many inputs need that order.
    fn switched(&self, graph: &Graph, id: NodeId) -> Result<Option<(Op, usize)>> {
        let node = &graph[id];
        // Further outputs, such as saved statistics, could depend on the order.
        if node.inputs.is_empty() || !graph.only_first_output_is_used(id) {
            return Ok(None);
        }
        let is_ready = |&input: &ValueId| self.find(graph, input, id).is_some();
        let all_are_ready = node.inputs.iter().all(is_ready);
        let properties = node.op.properties();
        if properties.elementwise {
            return Ok(all_are_ready.then(|| (node.op.clone(), node.inputs.len())));
        }
        let Some(call) = node.call() else { return Ok(None) };

        let (config, images) = if let Some(Concat(joint)) = call.signature() {
            let Some(axis) = joint.existing_axis(4).filter(|_| all_are_ready) else {
                return Ok(None);
            };
            (FuncConfig::new().with("axis", TO_NCHW[axis])?, node.inputs.len())
        } else {
            let gains = match properties.images {
                0 => false,
                1 => is_ready(&node.inputs[0]),
                _ => graph.tensor(node.inputs[1]).is_some_and(|filter| filter.rank() == 4),
            };
            if !gains || Order::new(call.config()).ok() != Some(Order::Nchw) {
                return Ok(None);
            }
            (call.config().without(&["order"]).with("order", "NHWC")?, properties.images)
        };
        Ok(Some((Op::Function(Call::new(call.name(), config)?), images)))
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn images_are_converted_once_each_way() {
        let mut model = Model::new(&[2, 3, 9, 7]);
        model.conv("x", "y", [6, 3, 3]);
        model.local_response_norm("y", &["y"]);
        model.op("ChannelShuffle", ["y"], "y").set_arg("group", 2);
        model.op("InstanceNorm", ["y", "w6", "w6"], "y");
        model.op("GroupNorm", ["y", "w6", "w6"], "y").set_arg("group", 3);
        model.op("PRelu", ["y", "w6"], "y");
        model.op("PadImage", ["y"], "y").set_arg("pad", 1);
        model.op("ResizeNearest", ["y"], "y").set_arg("width_scale", 2.0);
        model.op("UpsampleNearest", ["y"], "y");
        model.op("MaxPool", ["y"], "y").set_arg("kernel", 2);
        let filter = model.weight(&[6, 6, 2, 2]);
        model.op("ConvTranspose", ["y", &filter, "w6"], "y").set_arg("kernel", 2);
        model.op("Pow", ["y"], "y").set_arg("exponent", 2.0);
        model.op("AveragePool", ["y"], "pooled").set_arg("global_pooling", 1);
        model.op("Mul", ["y", "pooled"], "y");
        model.concat(&["y", "y"], "y").set_arg("axis", -1);
        model.named_weight("w6", &[6]);
        let types = model.optimized_types(&["y"]);
        let conversions = (0..types.len()).filter(|&at| types[at] == "Transpose");
        assert_eq!(Vec::from_iter(conversions), [0, types.len() - 1], "{types:?}");
    }

    #[test]
    fn other_operators_see_the_original_order() {
        let mut model = Model::new(&[1, 3, 4, 5]);
        model.conv("x", "y", [2, 3, 1]);
        model.op("Flatten", ["y"], "flat");
        let expected = ["Transpose", "PackedConv", "Transpose", "Flatten"];
        assert_eq!(model.optimized_types(&["flat", "y"]), expected);
    }

    #[test]
    fn an_operator_whose_second_output_is_read_keeps_its_order() {
        let mut model = Model::new(&[1, 3, 5, 6]);
        model.conv("x", "y", [4, 3, 1]);
        model.local_response_norm("y", &["y", "scale"]);
        model.op("Relu", ["scale"], "z");
        let expected = ["Transpose", "PackedConv", "Transpose", "LRN", "Relu"];
        assert_eq!(model.optimized_types(&["z"]), expected);
    }
}
