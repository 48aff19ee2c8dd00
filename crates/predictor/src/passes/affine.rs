//! Turns batch norm and other per-channel arithmetic into one scale and shift, and folds that into
//! the convolution before it.

use anyhow::Result;
use doppio_proto::OperatorDef;

use crate::graph::{Graph, arg, is_channels_last};

/// `y = x * scale + shift`, for each channel.
struct Affine {
    scale: Vec<f32>,
    shift: Vec<f32>,
    channels_last: bool,
}

pub(super) fn fold(graph: &mut Graph) -> Result<()> {
    let mut reads = graph.read_counts();
    graph.merge_pairs(|graph, writer, reader, input| {
        let Some(next) = Affine::of(graph, reader).filter(|_| input == 0) else { return Ok(false) };
        if matches!(writer.r#type(), "Conv" | "Conv1D" | "Conv2D" | "Conv3D") {
            let old_filter = writer.input[1].clone();
            let folded = next.fold_into_conv(graph, writer)?;
            if folded {
                graph.release(&old_filter, &mut reads);
                reads.insert(writer.input[1].clone(), 1);
            }
            return Ok(folded);
        }
        // A legacy `Mul` or `Add` also takes integers and plain matrices, so it starts no chain.
        let starts_chain = matches!(writer.r#type(), "SpatialBN" | "AffineChannel");
        match Affine::of(graph, writer).filter(|_| starts_chain).and_then(|first| first.then(&next))
        {
            Some(both) => both.replace(graph, writer).map(|()| true),
            None => Ok(false),
        }
    })
}

impl Affine {
    fn of(graph: &Graph, op: &OperatorDef) -> Option<Self> {
        let vectors = || {
            op.input[1..].iter().map(|name| graph.float_vector(name)).collect::<Option<Vec<_>>>()
        };
        let by_channel = arg(op, "broadcast") == Some(true) && arg(op, "axis") == Some(1);
        let (scale, shift) = match op.r#type() {
            "AffineChannel" => <[_; 2]>::try_from(vectors()?).ok()?.into(),
            "SpatialBN" if arg(op, "is_test") == Some(true) => {
                batch_norm(vectors()?.try_into().ok()?, arg(op, "epsilon").unwrap_or(1e-5))?
            }
            "Mul" if by_channel => {
                vectors()?.pop().map(|scale| (scale.clone(), vec![0.0; scale.len()]))?
            }
            "Add" if by_channel => vectors()?.pop().map(|shift| (vec![1.0; shift.len()], shift))?,
            _ => return None,
        };
        let channels_last = !by_channel && is_channels_last(op);
        (scale.len() == shift.len() && !scale.is_empty()).then_some(Self {
            scale,
            shift,
            channels_last,
        })
    }

    fn then(&self, next: &Self) -> Option<Self> {
        (self.scale.len() == next.scale.len() && self.channels_last == next.channels_last).then(
            || Self {
                scale: self
                    .scale
                    .iter()
                    .zip(&next.scale)
                    .map(|(first, second)| first * second)
                    .collect(),
                shift: next.apply(&self.shift),
                channels_last: self.channels_last,
            },
        )
    }

    fn apply(&self, values: &[f32]) -> Vec<f32> {
        values
            .iter()
            .zip(&self.scale)
            .zip(&self.shift)
            .map(|((x, scale), shift)| x * scale + shift)
            .collect()
    }

    fn replace(&self, graph: &mut Graph, op: &mut OperatorDef) -> Result<()> {
        let scale = graph.add_vector(&format!("{}/scale", op.output[0]), &self.scale)?;
        let shift = graph.add_vector(&format!("{}/shift", op.output[0]), &self.shift)?;
        let order = if self.channels_last { "NHWC" } else { "NCHW" };
        *op = OperatorDef::new("AffineChannel", [&op.input[0], &scale, &shift], &op.output)
            .with_arg("order", order);
        Ok(())
    }

    fn fold_into_conv(&self, graph: &mut Graph, conv: &mut OperatorDef) -> Result<bool> {
        let channels = self.scale.len();
        let filter_fits =
            graph.float_shape(&conv.input[1]).is_some_and(|shape| shape.first() == Some(&channels));
        let bias =
            conv.input.get(2).map_or(Some(vec![0.0; channels]), |name| graph.float_vector(name));
        let fits = |bias: &Vec<f32>| {
            filter_fits && bias.len() == channels && is_channels_last(conv) == self.channels_last
        };
        let Some(bias) = bias.filter(fits) else { return Ok(false) };

        let mut filter = graph.weights.fetch(&conv.input[1])?;
        let per_channel = (filter.len() / channels).max(1);
        for (weights, scale) in filter.data_mut::<f32>()?.chunks_mut(per_channel).zip(&self.scale) {
            weights.iter_mut().for_each(|weight| *weight *= scale);
        }
        let filter = graph.add_constant(&conv.input[1], filter);
        let bias = graph.add_vector(&format!("{}/bias", conv.input[1]), &self.apply(&bias))?;
        conv.input.splice(1.., [filter, bias]);
        Ok(true)
    }
}

fn batch_norm(
    [gain, bias, mean, variance]: [Vec<f32>; 4],
    epsilon: f32,
) -> Option<(Vec<f32>, Vec<f32>)> {
    [&bias, &mean, &variance].iter().all(|values| values.len() == gain.len()).then(|| {
        let channel = |c: usize| {
            let scale = gain[c] / (variance[c] + epsilon).sqrt();
            (scale, bias[c] - mean[c] * scale)
        };
        (0..gain.len()).map(channel).unzip()
    })
}

#[cfg(test)]
mod tests {
    use super::super::testing::Model;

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
