//! Turns batch norm and other per-channel arithmetic into one scale and shift, and folds that into
//! the convolution before it.
//!
//! Each of these computes `x * scale + shift` for each channel. Two in a row are one, and one after
//! a convolution is the convolution with a scaled filter and another bias.

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_graph::pattern::{Pattern, any, call_with_more, constant};
use doppio_graph::{Graph, NewNode, Node, ValueId, rewrite};
use doppio_signatures::convolution::{Conv, ConvTranspose, Order};
use doppio_signatures::elementwise::{Binary, BinaryOp, Broadcast};
use doppio_signatures::normalization::BatchNorm;
use doppio_symbolic::Fact;
use doppio_tensor::Tensor;

use super::parts::{add_vector, vector};

pub(super) fn fold(graph: &mut Graph) -> Result<()> {
    let x = &any();
    // `Mul` and `Add` also take integers and plain matrices, so neither starts a chain.
    let first = &normalised(x);
    let second = &per_channel(first);
    rewrite(graph, second, |graph, found| {
        let [first, second] =
            [first, second].map(|part| Affine::of(graph, found.node(graph, part)));
        let both = first.zip(second).and_then(|(first, second)| first.then(&second));
        both.map(|both| both.into_node(graph, found[x])).transpose()
    })?;

    let conv = &["Conv", "ConvTranspose"].map(|name| call_with_more(name, [any(), constant()]));
    let conv = &(&conv[0] | &conv[1]);
    let scaled = &per_channel(conv);
    rewrite(graph, scaled, |graph, found| {
        let Some(affine) = Affine::of(graph, found.node(graph, scaled)) else { return Ok(None) };
        let conv = found.node(graph, conv);
        affine.fold_into(graph, NewNode::new(conv.op.clone(), &conv.inputs[..]))
    })
}

fn normalised(x: &Pattern) -> Pattern {
    call_with_more("SpatialBN", [x]) | call_with_more("AffineChannel", [x])
}

/// What may turn out to scale and shift each channel of `x`.
fn per_channel(x: &Pattern) -> Pattern {
    normalised(x) | (x * constant()) | (x + constant())
}

/// `y = x * scale + shift`, for each channel.
struct Affine {
    scale: Vec<f32>,
    shift: Vec<f32>,
    order: Order,
}

impl Affine {
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let call = node.call()?;
        if let Some(binary) = call.signature::<Binary>() {
            return Self::of_arithmetic(graph, node, binary);
        }
        let vectors = node.inputs[1..].iter().map(|&input| vector(graph, input));
        let vectors = vectors.collect::<Option<Vec<_>>>()?;
        let channels = vectors[0].len();
        if channels == 0 || vectors.iter().any(|vector| vector.len() != channels) {
            return None;
        }
        let (scale, shift) = match (call.signature::<BatchNorm>(), &vectors[..]) {
            (None, [scale, shift]) => (scale.to_vec(), shift.to_vec()),
            (Some(norm), [gain, bias, mean, variance]) if norm.is_test => {
                let channel = |c: usize| {
                    let scale = gain[c] / (variance[c] + norm.epsilon).sqrt();
                    (scale, bias[c] - mean[c] * scale)
                };
                (0..channels).map(channel).unzip()
            }
            _ => return None,
        };
        Some(Self { scale, shift, order: Order::new(call.config()).ok()? })
    }

    fn of_arithmetic(graph: &Graph, node: &Node, binary: &Binary) -> Option<Self> {
        let terms = match binary.broadcast {
            Broadcast::Legacy { axis: Some(1) } => vector(graph, node.inputs[1])?.to_vec(),
            Broadcast::NumPy => [[0, 1], [1, 0]].into_iter().find_map(|[x, terms]| {
                by_channel(&graph[node.inputs[x]].fact, graph.tensor(node.inputs[terms])?)
            })?,
            _ => return None,
        };
        let channels = Some(terms.len()).filter(|&channels| channels > 0)?;
        let (scale, shift) = match binary.op {
            BinaryOp::Mul => (terms, vec![0.0; channels]),
            _ => (vec![1.0; channels], terms),
        };
        Some(Self { scale, shift, order: Order::Nchw })
    }

    /// This, followed by `next`.
    fn then(&self, next: &Self) -> Option<Self> {
        let scale = self.scale.iter().zip(&next.scale).map(|(a, b)| a * b).collect();
        let agrees = self.scale.len() == next.scale.len() && self.order == next.order;
        agrees.then(|| Self { scale, shift: next.apply(&self.shift), order: self.order })
    }

    fn apply(&self, values: &[f32]) -> Vec<f32> {
        let channels = self.scale.iter().zip(&self.shift);
        values.iter().zip(channels).map(|(x, (scale, shift))| x * scale + shift).collect()
    }

    fn into_node(self, graph: &mut Graph, x: ValueId) -> Result<NewNode> {
        let scale = add_vector(graph, x, "scale", &self.scale)?;
        let shift = add_vector(graph, x, "shift", &self.shift)?;
        let order = if self.order == Order::Nhwc { "NHWC" } else { "NCHW" };
        NewNode::call("AffineChannel", FuncConfig::new().with("order", order)?, [x, scale, shift])
    }

    /// The convolution that does the work of `conv` and then this, if there is one. It takes
    /// the filter from `conv`, unless something else reads that too.
    fn fold_into(&self, graph: &mut Graph, mut conv: NewNode) -> Result<Option<NewNode>> {
        let channels = self.scale.len();
        let old_filter = conv.inputs[1];
        // The order of the images, and the axis of the filter that has the output channels.
        let (order, axis) = match (conv.op.signature::<Conv>(), conv.op.signature()) {
            (Some(conv), _) => (conv.keys.window.order, 0),
            (_, Some(ConvTranspose(keys))) if keys.groups == 1 && self.order == Order::Nchw => {
                (keys.window.order, 1)
            }
            _ => return Ok(None),
        };
        let fits = |filter: &Tensor| {
            filter.data::<f32>().is_ok() && filter.shape().get(axis) == Some(&channels)
        };
        let zeros = vec![0.0; channels];
        let bias = conv.inputs.get(2).map_or(Some(&zeros[..]), |&bias| vector(graph, bias));
        let bias = bias.filter(|bias| bias.len() == channels && order == self.order);
        let Some(bias) = bias.filter(|_| graph.tensor(old_filter).is_some_and(fits)) else {
            return Ok(None);
        };

        let bias = self.apply(bias);
        let is_shared = graph[old_filter].uses.len() > 1;
        let old = graph.constant_mut(old_filter).expect("it has a tensor").tensor_mut();
        let mut filter = if is_shared { old.share()? } else { std::mem::take(old) };
        let per_channel = filter.shape()[axis + 1..].iter().product::<usize>().max(1);
        for (weights, scale) in
            filter.data_mut::<f32>()?.chunks_mut(per_channel).zip(self.scale.iter().cycle())
        {
            weights.iter_mut().for_each(|weight| *weight *= scale);
        }
        let filter = graph.add_constant(&format!("{}/scaled", graph[old_filter].name), filter);
        conv.inputs.splice(1.., [filter, add_vector(graph, old_filter, "bias", &bias)?]);
        Ok(Some(conv))
    }
}

/// What a constant is for each channel of NCHW images, if it varies along no other axis of theirs.
fn by_channel(images: &Fact, terms: &Tensor) -> Option<Vec<f32>> {
    /// Only a filter bounds the channels, and a fact may be what a file merely claims.
    const MAX_CHANNELS: i64 = 1 << 20;
    let dims = images.ranked().filter(|dims| dims.len() >= terms.rank().max(3))?;
    let channels =
        dims[1].number().filter(|channels| (1..MAX_CHANNELS).contains(channels))? as usize;
    match terms.data::<f32>().ok()? {
        &[single] => Some(vec![single; channels]),
        all => {
            let along_channels = terms.shape().iter().nth_back(dims.len() - 2);
            (along_channels == Some(&channels) && all.len() == channels).then(|| all.to_vec())
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    fn batch_norm_and_scale(model: &mut Model, blob: &str, channels: usize) {
        model.batch_norm(blob, channels);
        for op_type in ["Mul", "Add"] {
            let weight = model.weight(&[channels]);
            let op = model.op(op_type, [blob, &weight], blob);
            op.set_arg("broadcast", 1);
            op.set_arg("axis", 1);
        }
    }

    #[test]
    fn a_chain_folds_into_a_convolution_whose_filter_is_shared() {
        let mut model = Model::new(&[2, 3, 5, 4]);
        let inputs = model.conv("x", "y", [6, 3, 3]).input.clone();
        batch_norm_and_scale(&mut model, "y", 6);
        model.op("Conv", [&*inputs[0], &inputs[1]], "plain").set_arg("kernel", 3);
        assert_eq!(model.optimized_layers(&["y", "plain"]), ["PackedConv", "PackedConv"]);
    }

    #[test]
    fn only_a_constant_that_varies_by_channel_alone_folds() {
        let cases: [(&[usize], bool); 5] = [
            (&[1], true),
            (&[4, 1, 1], true),
            (&[1, 4, 1, 1], true),
            (&[4], false),
            (&[1; 5], false),
        ];
        for (shape, folds) in cases {
            for (conv, filter) in [("Conv", [4, 3, 1, 1]), ("ConvTranspose", [3, 4, 1, 1])] {
                let mut model = Model::new(&[1, 3, 4, 4]);
                let filter = model.weight(&filter);
                model.op(conv, ["x", &filter], "y").set_arg("kernel", 1);
                let terms = model.constant(shape);
                model.op("Mul", [&terms, "y"], "scaled");
                model.op("Add", ["scaled", &terms], "y");
                assert_eq!(model.optimized_layers(&["y"]).len() == 1, folds, "{conv} {shape:?}");
            }
        }
    }

    #[test]
    fn a_chain_alone_becomes_one_operator() {
        let mut model = Model::new(&[2, 3, 5, 4]);
        batch_norm_and_scale(&mut model, "x", 3);
        assert_eq!(model.optimized_types(&["x"]), ["AffineChannel"]);
    }

    #[test]
    fn a_convolution_that_others_read_is_left_alone() {
        let mut model = Model::new(&[1, 3, 4, 4]);
        model.conv("x", "y", [5, 3, 1]);
        model.op("Copy", ["y"], "before");
        model.batch_norm("y", 5);
        assert_eq!(model.optimized_layers(&["y", "before"]), ["PackedConv", "SpatialBN"]);
    }
}
