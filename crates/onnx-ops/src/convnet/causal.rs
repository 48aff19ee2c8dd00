//! A convolution over time that carries its last inputs from one call to the next.

use crate::prelude::*;
use crate::support::buffers::zeros;
use crate::support::choice::choice;
use crate::support::sizes::shaped;

register_operator! {
    CausalConvWithState = causal_conv, inputs: 2..=4, widens_halves: true;
}

/// `x, filter[, bias[, past]] → y, present`: a depthwise convolution of `past` followed by `x`.
fn causal_conv(node: &mut Node) -> Result<[Value; 2]> {
    let dilation: usize = node.attr_or("dilation", 1)?;
    ensure!(dilation > 0, "attribute `dilation`: expected at least 1, found 0");
    let mut inputs = vec![node.input(0)?, node.input(1)?];
    inputs.extend([2, 3].map(|index| node.optional_input(index).unwrap_or_else(|| node.absent())));
    let outputs = node.run_many(CausalConv { dilation }, &inputs, 2);
    let mut y = outputs[0];
    if choice(node, "activation", &[("none", false), ("silu", true), ("swish", true)])? {
        let gate = node.op("Sigmoid", &[y])?;
        y = node.op("Mul", &[y, gate])?;
    }
    Ok([y, outputs[1]])
}

#[derive(Debug)]
struct CausalConv {
    dilation: usize,
}

impl Routine for CausalConv {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let state = || {
            let mut dims = inputs[0].at_rank(3)?;
            dims[2] = &(&inputs[1].at_rank(3)?[2] - 1) * i64::try_from(self.dilation).ok()?;
            Some(dims)
        };
        vec![inputs[0].like(), shaped(inputs[0].dtype, state())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let filter = inputs.tensor(1)?;
        let [batch, channels, len] = x.dims().context("input 0")?;
        let [.., kernel] = filter.dims::<3>().context("input 1")?;
        filter.expect_shape(&[channels, 1, kernel.max(1)]).context("input 1")?;
        let history = (kernel - 1).saturating_mul(self.dilation);
        let state_shape = [batch, channels, history];
        let past = inputs.optional(3)?;
        past.map_or(Ok(()), |past| past.expect_shape(&state_shape)).context("input 3")?;
        let bias = inputs.optional(2)?;
        bias.map_or(Ok(()), |bias| bias.expect_len(channels)).context("input 2")?;
        let bias = bias.map(Tensor::data::<f32>).transpose()?;
        let past = past.map(Tensor::data::<f32>).transpose()?;

        let (y, present) = outputs.split_at_mut(1);
        let y = y[0].tensor_mut().resized::<f32>(x.shape())?;
        let present = present[0].tensor_mut().resized::<f32>(&state_shape)?;
        if y.is_empty() && present.is_empty() {
            return Ok(());
        }
        let x = x.data::<f32>()?;
        let filter = filter.data::<f32>()?;
        let mut joined = zeros::<f32>(history + len)?;
        for row in 0..batch * channels {
            cancellation_point(len * kernel);
            let channel = row % channels;
            if let Some(past) = past {
                joined[..history].copy_from_slice(&past[row * history..][..history]);
            }
            joined[history..].copy_from_slice(&x[row * len..][..len]);
            present[row * history..][..history].copy_from_slice(&joined[len..]);
            let y = &mut y[row * len..][..len];
            y.fill(bias.map_or(0.0, |bias| bias[channel]));
            for (tap, weight) in filter[channel * kernel..][..kernel].iter().enumerate() {
                y.iter_mut()
                    .zip(&joined[tap * self.dilation..])
                    .for_each(|(y, x)| *y += weight * x);
            }
        }
        Ok(())
    }
}
