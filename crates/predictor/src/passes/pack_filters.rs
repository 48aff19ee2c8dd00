//! Replaces each fixed filter with the packed form that the kernels read.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use doppio_function_registry::__private::Call;
use doppio_function_registry::FuncConfig;
use doppio_graph::pattern::{any, call_with_more};
use doppio_graph::{Graph, NewNode, Op, ValueId, rewrite};
use doppio_signatures::convolution::{Conv, Order, PackedConv};
use doppio_tensor::{DType, Tensor};

use super::layout::to_nhwc;
use super::parts::permutation;

/// Adds a `PackConvFilter` for each filter, which the folding of constants then runs.
pub(super) fn pack(graph: &mut Graph) -> Result<()> {
    let operands = [any(), any()];
    let [x, filter] = &operands;
    let conv = &(call_with_more("Conv", &operands) | call_with_more("ConvRelu", &operands));
    let mut packed = HashMap::new();
    rewrite(graph, conv, |graph, found| {
        let node = found.node(graph, conv);
        let Some(layer) = Layer::of(graph, &node.op, found[filter]) else { return Ok(None) };
        let bias = node.inputs.get(2).copied();
        let name = graph[layer.filter].name.clone();

        let filter = match packed.entry((found[filter], layer.groups)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(layer.add_packing(graph, &name)?),
        };
        let bias = match bias {
            Some(bias) => bias,
            None => {
                let zeros = Tensor::zeros(DType::F32, &[layer.out_channels])?;
                graph.add_constant(&format!("{name}/bias"), zeros)
            }
        };
        Ok(Some(NewNode::new(Op::Function(layer.packed_conv), [found[x], filter, bias])))
    })
}

/// A convolution of one or two dimensions in NHWC.
struct Layer {
    packed_conv: Call,
    /// The constant to pack, and the order of its axes.
    filter: ValueId,
    filter_order: &'static str,
    groups: usize,
    out_channels: usize,
}

impl Layer {
    /// `None` also if the filter does not suit the keys, which a run reports in the model's terms.
    fn of(graph: &Graph, op: &Op, operand: ValueId) -> Option<Self> {
        let Op::Function(call) = op else { return None };
        let conv = call.signature::<Conv>().filter(|conv| conv.keys.window.order == Order::Nhwc)?;
        let (filter, filter_order) = stored_filter(graph, operand);
        graph.tensor(filter).filter(|filter| filter.dtype() == DType::F32 && !filter.is_empty())?;
        let shape = graph[operand].fact.shape()?;
        let [out_channels, ref kernel @ .., depth] = shape[..] else { return None };

        let mut config = call.config().without(&PackedConv::KEYS.map(|(key, _)| key));
        config.set("filter_shape", [&[out_channels, depth], kernel].concat()).ok()?;
        if conv.relu {
            config.set("min", 0.0).ok()?;
        }
        let packed_conv = Call::new("PackedConv", config).ok()?;
        Some(Self { packed_conv, filter, filter_order, groups: conv.keys.groups, out_channels })
    }

    fn add_packing(&self, graph: &mut Graph, name: &str) -> Result<ValueId> {
        let config =
            FuncConfig::new().with("order", self.filter_order)?.with("group", self.groups)?;
        let node = NewNode::call("PackConvFilter", config, [self.filter])?;
        Ok(graph.insert_one(graph.start(Graph::ROOT), node, &format!("{name}/packed")))
    }
}

/// Looks through the transposition that the layout pass added, as packing reads either order.
fn stored_filter(graph: &Graph, operand: ValueId) -> (ValueId, &'static str) {
    match permutation(graph, operand) {
        Some((filter, axes)) if to_nhwc(axes.len()) == Some(axes) => (filter, "NCHW"),
        _ => (operand, "NHWC"),
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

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
        let outputs = ["grouped", "depthwise", "strided", "last"];
        assert_eq!(model.optimized_layers(&outputs), ["PackedConv"; 4]);
    }

    #[test]
    fn branches_and_loops_are_optimised_too() {
        let mut model = Model::new(&[1, 3, 5, 5]);
        model.repeat(2, |model| {
            model.branch(|model| {
                model.conv("x", "x", [3, 3, 3]);
                model.batch_norm("x", 3);
                model.op("Relu", ["x"], "x");
            });
        });
        let types = model.optimized_types(&["x"]);
        let count = |wanted: &str| types.iter().filter(|name| *name == wanted).count();
        assert_eq!(["PackedConv", "SpatialBN", "Relu"].map(count), [1, 0, 0], "{types:?}");
    }
}
