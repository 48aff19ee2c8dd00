//! Batch normalisation and local response normalisation.

use crate::prelude::*;
use crate::support::buffers::{collect, resized};
use crate::support::numbers::{floats, store_floats};
use crate::support::sizes::around;

register_operator! {
    BatchNormalization = batch_normalization, inputs: 5, widens_halves: true;
    LRN = response_normalization, widens_halves: true;
}

fn batch_normalization(node: &mut Node) -> Result<Vec<Value>> {
    let inputs = node.inputs()?;
    let count = node.output_count().clamp(1, 5);
    let routine = AnyBatchNorm {
        epsilon: node.attr_or("epsilon", 1e-5)?,
        momentum: node.attr_or("momentum", 0.9)?,
        // Before there was an attribute for it, the statistics among the outputs meant training.
        is_training: node.attr_or("training_mode", node.version() < 14 && count > 1)?,
        is_spatial: node.attr_or("spatial", true)?,
    };
    let is_plain = routine.is_spatial && !routine.is_training && node.rank(inputs[0]) != Some(1);
    let are_floats = inputs.iter().all(|&input| node.fact(input).dtype == Some(DType::F32));
    if is_plain && are_floats && count == 1 {
        let config = FuncConfig::new().with("is_test", true)?.with("epsilon", routine.epsilon)?;
        return node.call_many("SpatialBN", config, &inputs, 1);
    }
    Ok(node.run_many(routine, &inputs, count))
}

/// `x, scale, bias, mean, variance → y`, then the running statistics, then those that it used.
#[derive(Debug)]
struct AnyBatchNorm {
    epsilon: f32,
    momentum: f32,
    is_training: bool,
    /// Whether the pixels of a channel share their statistics.
    is_spatial: bool,
}

/// The input whose type and shape each output has.
const BATCH_NORM_LIKES: [usize; 5] = [0, 3, 4, 3, 4];

impl Routine for AnyBatchNorm {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        BATCH_NORM_LIKES.map(|input| inputs[input].like()).into()
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let [channels, pixels] = match x.shape() {
            [_, channels, spatial @ ..] if self.is_spatial => [*channels, spatial.iter().product()],
            shape => [shape.iter().skip(1).product(), 1],
        };
        let parameter = |index: usize| {
            let input = inputs.tensor(index)?;
            input.expect_len(channels).with_context(|| format!("input {index}"))?;
            floats(input)
        };
        let [scale, bias, old_mean, old_variance] =
            [parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?];
        let mut values = floats(x)?;
        let channel_of = |at: usize| at / pixels % channels;
        let average = |term: &dyn Fn(usize, f64) -> f64| {
            let mut sums = vec![0.0; channels];
            for (at, &value) in values.iter().enumerate() {
                sums[channel_of(at)] += term(channel_of(at), value);
            }
            Vec::from_iter(sums.iter().map(|sum| sum / (values.len() / channels) as f64))
        };
        let mut mean = old_mean.clone();
        let mut variance = old_variance.clone();
        if self.is_training {
            mean = average(&|_, value| value);
            variance = average(&|channel, value| (value - mean[channel]).powi(2));
        }
        for (at, value) in values.iter_mut().enumerate() {
            let channel = channel_of(at);
            let deviation = (variance[channel] + f64::from(self.epsilon)).sqrt();
            *value = (*value - mean[channel]) / deviation * scale[channel] + bias[channel];
        }

        let momentum = f64::from(self.momentum);
        let running = |old: &[f64], new: &[f64]| {
            Vec::from_iter(old.iter().zip(new).map(|(old, new)| new + (old - new) * momentum))
        };
        let results =
            [values, running(&old_mean, &mean), running(&old_variance, &variance), mean, variance];
        for ((output, result), like) in outputs.iter_mut().zip(results).zip(BATCH_NORM_LIKES) {
            let like = inputs.tensor(like)?;
            store_floats(&result, resized(output, like.dtype(), like.shape())?)?;
        }
        Ok(())
    }
}

fn response_normalization(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let routine = AnyResponseNorm {
        size: node.attr("size")?,
        alpha: node.attr_or("alpha", 1e-4)?,
        beta: node.attr_or("beta", 0.75)?,
        bias: node.attr_or("bias", 1.0)?,
    };
    ensure!(routine.size > 0, "attribute `size`: expected at least 1, found 0");
    if node.dtype(x)? != DType::F32 {
        return node.apply(routine);
    }
    let config = FuncConfig::new().with("size", routine.size)?.with("alpha", routine.alpha)?;
    node.call("LRN", config.with("beta", routine.beta)?.with("bias", routine.bias)?, &[x])
}

/// `x → y`: divides by a power of the mean square of a window of channels.
#[derive(Debug)]
struct AnyResponseNorm {
    size: usize,
    alpha: f32,
    beta: f32,
    bias: f32,
}

impl Routine for AnyResponseNorm {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let [_, channels, pixels] = around(x.shape(), x.axis(1)?);
        let [alpha, beta, bias] = [self.alpha, self.beta, self.bias].map(f64::from);
        let values = floats(x)?;
        let normalized = |at: usize| {
            let channel = at / pixels % channels;
            let window = channel.saturating_sub((self.size - 1) / 2)
                ..channels.min(channel + self.size / 2 + 1);
            let squares =
                window.map(|other| values[at - channel * pixels + other * pixels].powi(2));
            values[at] / (bias + alpha * squares.sum::<f64>() / self.size as f64).powf(beta)
        };
        let results = collect((0..values.len()).map(normalized))?;
        store_floats(&results, resized(&mut outputs[0], x.dtype(), x.shape())?)
    }
}
