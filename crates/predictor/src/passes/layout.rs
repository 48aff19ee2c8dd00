//! Keeps images and signals channels-last (NHWC) from one convolution to the next, which is what the
//! kernels run fastest on.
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
use doppio_tensor::Shape;

use super::parts::{permutation, transpose};

/// The axis of NCHW that each axis of NHWC is, at the ranks that this pass knows.
pub(super) fn to_nhwc(rank: usize) -> Option<&'static [usize]> {
    [&[0, 2, 1][..], &[0, 2, 3, 1]].into_iter().find(|axes| axes.len() == rank)
}

/// The reverse, which is also where each axis of NCHW is in NHWC.
fn to_nchw(rank: usize) -> Option<&'static [usize]> {
    [&[0, 2, 1][..], &[0, 3, 1, 2]].into_iter().find(|axes| axes.len() == rank)
}

pub(super) fn prefer_channels_last(graph: &mut Graph) -> Result<()> {
    let mut forms = NhwcForms::default();
    for id in graph.all_nodes() {
        graph.infer_node(id);
        let Some(Switch { op, images, rank }) = forms.switch(graph, id) else { continue };
        let mut inputs = graph[id].inputs.clone();
        for image in &mut inputs[..images] {
            let is_number = graph.tensor(*image).is_some_and(|tensor| tensor.len() == 1);
            if !(is_number && op.properties().elementwise) {
                *image = forms.convert(graph, *image, rank, id)?;
            }
        }
        let nhwc_name = |&output: &ValueId| format!("{}/NHWC", graph[output].name);
        let names = Vec::from_iter(graph[id].outputs.iter().map(nhwc_name));
        let label = graph[id].label.clone();
        let switched = graph.insert(id, NewNode { label, ..NewNode::new(op, inputs) }, &names);
        let axes = to_nchw(rank).expect("a switch has a known rank");
        graph.replace(id, transpose(graph[switched].outputs[0], axes)?);
    }
    Ok(())
}

/// How a node works in NHWC.
struct Switch {
    op: Op,
    /// So many leading inputs need that order.
    images: usize,
    rank: usize,
}

/// The values that this pass has converted, by the block that can read the result, and their rank.
#[derive(Default)]
struct NhwcForms(HashMap<(BlockId, ValueId, usize), ValueId>);

impl NhwcForms {
    fn find(&self, graph: &Graph, value: ValueId, rank: usize, reader: NodeId) -> Option<ValueId> {
        let blocks = [graph.block_of(value), graph[reader].block];
        let source = permutation(graph, value).filter(|&(_, axes)| Some(axes) == to_nchw(rank));
        let converted =
            || blocks.into_iter().find_map(|block| self.0.get(&(block, value, rank))).copied();
        source.map(|(form, _)| form).or_else(converted)
    }

    fn convert(
        &mut self,
        graph: &mut Graph,
        value: ValueId,
        rank: usize,
        reader: NodeId,
    ) -> Result<ValueId> {
        if let Some(form) = self.find(graph, value, rank, reader) {
            return Ok(form);
        }
        let name = format!("{}/NHWC", graph[value].name);
        let mut source = value;
        // One copy of a constant serves every block.
        let mut anchor = reader;
        if let Some(tensor) = graph.tensor(value).filter(|tensor| tensor.rank() <= rank) {
            anchor = graph.start(Graph::ROOT);
            if tensor.rank() < rank && graph[reader].op.properties().elementwise {
                let ones = std::iter::repeat_n(1, rank - tensor.rank());
                let mut padded = tensor.clone();
                padded.reshape(&Shape::from_iter(ones.chain(tensor.shape().iter().copied())))?;
                source = graph.add_constant(&name, padded);
            } else if tensor.rank() < rank {
                anchor = reader;
            }
        }
        let axes = to_nhwc(rank).expect("a switch has a known rank");
        let form = graph.insert_one(anchor, transpose(source, axes)?, &name);
        if source == value {
            self.0.insert((graph[anchor].block, value, rank), form);
        }
        Ok(form)
    }

    fn switch(&self, graph: &Graph, id: NodeId) -> Option<Switch> {
        // Further outputs, such as saved statistics, could depend on the order.
        if graph[id].inputs.is_empty() || !graph.only_first_output_is_used(id) {
            return None;
        }
        [4, 3].into_iter().find_map(|rank| self.switch_at_rank(graph, id, rank))
    }

    fn switch_at_rank(&self, graph: &Graph, id: NodeId, rank: usize) -> Option<Switch> {
        let node = &graph[id];
        let is_ready = |&input: &ValueId| self.find(graph, input, rank, id).is_some();
        let properties = node.op.properties();
        if properties.elementwise {
            let follows = node
                .inputs
                .iter()
                .any(|input| is_ready(input) && !graph.is_constant(*input))
                && node.inputs.iter().all(|input| is_ready(input) || is_cheap(graph, *input, rank));
            return follows.then(|| Switch {
                op: node.op.clone(),
                images: node.inputs.len(),
                rank,
            });
        }
        let call = node.call()?;
        let (config, images) = if let Some(Concat(joint)) = call.signature() {
            let axis = joint.existing_axis(rank).filter(|_| node.inputs.iter().all(is_ready))?;
            (FuncConfig::new().with("axis", to_nchw(rank)?[axis]), node.inputs.len())
        } else {
            let gains = match properties.images {
                0 => false,
                1 => is_ready(&node.inputs[0]),
                _ => graph.tensor(node.inputs[1]).is_some_and(|filter| filter.rank() == rank),
            };
            if !gains || Order::new(call.config()).ok() != Some(Order::Nchw) {
                return None;
            }
            (call.config().without(&["order"]).with("order", "NHWC"), properties.images)
        };
        Some(Switch { op: Op::Function(Call::new(call.name(), config.ok()?).ok()?), images, rank })
    }
}

/// Whether an operand converts for next to nothing: at load, or as one channel such as a mask.
fn is_cheap(graph: &Graph, value: ValueId, rank: usize) -> bool {
    match graph.tensor(value) {
        Some(constant) => constant.rank() <= rank && constant.bytes().is_some(),
        None => graph[value]
            .fact
            .ranked()
            .is_some_and(|dims| dims.len() == rank && dims[1].number() == Some(1)),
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
    fn signals_and_the_constants_that_they_meet_switch_too() {
        let mut model = Model::new(&[2, 3, 9]);
        let filter = model.weight(&[4, 3, 2]);
        model.op("Conv", ["x", &filter], "y").set_arg("kernels", [2]);
        model.op("Tanh", ["y"], "y");
        for shape in [&[1][..], &[8], &[4, 1], &[2, 4, 8]] {
            let terms = model.constant(shape);
            model.op("Sub", [&terms, "y"], "y");
        }
        let expected = ["Transpose", "PackedConv", "Tanh", "Sub", "Sub", "Sub", "Sub", "Transpose"];
        assert_eq!(model.optimized_types(&["y"]), expected);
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
