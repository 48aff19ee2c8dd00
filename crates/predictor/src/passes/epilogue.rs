//! Moves a residual addition and an activation into the layer before them, which applies both while
//! its results are still in registers.

use anyhow::Result;
use doppio_function_registry::__private::Call;
use doppio_graph::pattern::{Function, any, call, call_with_more};
use doppio_graph::{Graph, NewNode, rewrite};
use doppio_signatures::convolution::PackedConv;
use doppio_signatures::elementwise::HardSwish;
use doppio_symbolic::Dim;

use super::parts::broadcasts_as_numpy;

/// The keys that limit a fused layer's results.
const LIMITS: [&str; 2] = ["min", "max"];

pub(super) fn fuse(graph: &mut Graph) -> Result<()> {
    graph.infer_facts();
    fuse_residuals(graph)?;
    fuse_product_residuals(graph)?;
    fuse_clamps(graph)?;
    fuse_hard_swishes(graph)
}

fn fuse_residuals(graph: &mut Graph) -> Result<()> {
    let conv = &call("PackedConv", [any(), any(), any()]);
    let residual = &any();
    let sum = &call("Sum", [conv, residual]);
    rewrite(graph, &(sum | (conv + residual)), |graph, found| {
        let node = found.node(graph, conv);
        let is_activated = node.call().is_some_and(has_activation);
        // `Sum` demands equal shapes, as the fused layer does, but `Add` would broadcast.
        let has_equal_shapes = found.get(sum).is_some()
            || graph[found[conv]].fact.has_shape_of(&graph[found[residual]].fact);
        let fuses = !is_activated && has_equal_shapes && found[conv] != found[residual];
        let inputs = [&node.inputs[..], &[found[residual]]].concat();
        Ok(fuses.then(|| NewNode::new(node.op.clone(), inputs)))
    })
}

/// A transformer's sizes often come from several inputs, so no fact proves the two shapes equal.
fn fuse_product_residuals(graph: &mut Graph) -> Result<()> {
    let product = &call("PackedMatMul", [any(), any(), any(), any()]);
    let residual = &any();
    rewrite(graph, &(product + residual), |graph, found| {
        let node = found.node(graph, product);
        let may_be_equal = |(a, b): (&Dim, &Dim)| a.number() == b.number();
        let fuses = match [product, residual].map(|part| graph[found[part]].fact.ranked()) {
            [Some(a), Some(b)] => a.len() == b.len() && a.iter().zip(b).all(may_be_equal),
            _ => false,
        };
        let fuses = fuses && found[product] != found[residual] && broadcasts_as_numpy(graph, found);
        let inputs = [&node.inputs[..], &[found[residual]]].concat();
        Ok(fuses.then(|| NewNode::new(node.op.clone(), inputs)))
    })
}

fn fuse_clamps(graph: &mut Graph) -> Result<()> {
    let [conv, product, dense] =
        ["PackedConv", "PackedMatMul", "FC"].map(|name| call_with_more(name, [any()]));
    let layer = &(conv | product | &dense);
    let clamp = &call(Function::With(|properties| properties.clamp.is_some()), [layer]);
    rewrite(graph, clamp, |graph, found| {
        let node = found.node(graph, layer);
        let limits = found.node(graph, clamp).op.properties().clamp;
        let (Some(call), Some([min, max])) = (node.call(), limits) else { return Ok(None) };
        let function = match found.get(&dense) {
            Some(_) => "FusedFC",
            None if has_activation(call) => return Ok(None),
            None => call.name(),
        };
        let config = call.config().without(&LIMITS).with("min", min)?.with("max", max)?;
        NewNode::call(function, config, &node.inputs[..]).map(Some)
    })
}

fn fuse_hard_swishes(graph: &mut Graph) -> Result<()> {
    let conv = &call_with_more("PackedConv", [any()]);
    let hard_swish = &call("HardSwish", [conv]);
    rewrite(graph, hard_swish, |graph, found| {
        let node = found.node(graph, conv);
        // The channels that a layer leaves as they are would miss the activation.
        let call = node.call().filter(|call| !has_activation(call) && !call.has("total_channels"));
        let keys = found.node(graph, hard_swish).op.signature();
        let (Some(call), Some(&HardSwish { scale, shift })) = (call, keys) else { return Ok(None) };
        let config = call.config().clone().with(PackedConv::HARD_SWISH_KEY.0, [scale, shift])?;
        NewNode::call("PackedConv", config, &node.inputs[..]).map(Some)
    })
}

fn has_activation(layer: &Call) -> bool {
    LIMITS.into_iter().chain([PackedConv::HARD_SWISH_KEY.0]).any(|key| layer.has(key))
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn a_residual_block_is_only_its_convolutions() {
        for add in ["Sum", "Add"] {
            let mut model = Model::new(&[2, 3, 7, 6]);
            model.conv("x", "a", [8, 3, 3]);
            model.op("Clip", ["a"], "a").set_arg("max", 0.5);
            model.conv("a", "b", [8, 8, 3]);
            model.op(add, ["a", "b"], "b");
            model.op("Relu", ["b"], "b");
            assert_eq!(model.optimized_layers(&["b"]), ["PackedConv"; 2]);
        }
    }

    #[test]
    fn two_windows_that_halve_an_image_alike_need_no_addition() {
        let mut model = Model::new(&[1, 3, 7, 6]);
        model.conv("x", "a", [4, 3, 3]).set_arg("stride", 2);
        model.conv("x", "b", [4, 3, 1]).set_arg("stride", 2);
        model.op("Add", ["a", "b"], "y");
        assert_eq!(model.optimized_layers(&["y"]), ["PackedConv"; 2]);
    }

    #[test]
    fn an_addition_after_a_clamp_or_one_that_broadcasts_stays() {
        let mut model = Model::new(&[1, 3, 5, 5]);
        model.conv("x", "a", [3, 3, 1]);
        model.op("Relu", ["a"], "a");
        model.op("Sum", ["a", "x"], "a");
        model.op("AveragePool", ["a"], "pooled").set_arg("global_pooling", 1);
        model.conv("a", "b", [3, 3, 1]);
        model.op("Add", ["b", "pooled"], "b");
        let expected = ["PackedConv", "Sum", "AveragePool", "PackedConv", "Add"];
        assert_eq!(model.optimized_layers(&["b"]), expected);
    }

    #[test]
    fn a_fully_connected_layer_takes_its_activation() {
        for (width, expected) in [(2, "FusedFC"), (16, "PackedMatMul")] {
            let mut model = Model::new(&[3, 4]);
            model.dense("x", "y", [width, 4]);
            model.op("Relu", ["y"], "y");
            assert_eq!(model.optimized_types(&["y"]), [expected]);
        }
    }
}
