//! The sums over each channel from which several devices work out one batch normalization.

use doppio_signatures::convolution::Order;

use super::prelude::*;

const KEYS: [(&str, &str); 1] = [Order::KEY];

register_signature! {
    /// `x → sums, squares`: the sum of each channel's elements, and that of their squares.
    ChannelStats = Channels::new, outputs: 2, keys: KEYS;
    /// `x, mean, inv_std, dy → dscale, dbias`: the gradients of the parameters of `SpatialBN`.
    ChannelBackpropStats = |keys| Channels::new(keys).map(Backprop), inputs: 4, outputs: 2,
        keys: KEYS;
    /// `x → means, squares`: the mean of each channel's elements, and that of their squares.
    BatchMoments = batch_moments, outputs: 2, keys: KEYS;
    /// `dmeans, dsquares, x → dx` of `BatchMoments`.
    BatchMomentsGradient = batch_moments_gradient, inputs: 3, keys: KEYS;
}

register_function!(Channels, Cpu, moments);
register_function!(Backprop, Cpu, backprop);

declare_operator! {
    ChannelStats;
    ChannelBackpropStats;
    BatchMoments, gradient: &[OutputGrad(0), OutputGrad(1), Input(0)] => [0];
    BatchMomentsGradient;
}

#[derive(Clone, Copy)]
struct Channels {
    are_last: bool,
}

impl Channels {
    fn new(keys: &FuncConfig) -> Result<Self> {
        Ok(Self { are_last: Order::is_channels_last(keys)? })
    }

    /// How many channels there are, and how many neighbouring elements share one.
    fn layout(&self, x: &BufferArg) -> Result<(usize, usize)> {
        x.expect_dtype(&[DType::F32])?;
        match *x.shape() {
            [_, .., channels] if self.are_last => Ok((channels, 1)),
            [_, channels, ref pixels @ ..] => Ok((channels, pixels.iter().product())),
            _ => Err(x.mismatch("at least two dimensions")),
        }
    }

    /// Adds up `term(position, channel)` over each channel.
    fn add_up(
        &self,
        x: &BufferArg,
        sums: &mut BufferMut,
        term: impl Fn(usize, usize) -> f32,
    ) -> Result<()> {
        let (channels, run) = self.layout(x)?;
        for (channel, sum) in sums.data_mut::<f32>()?.iter_mut().enumerate() {
            let starts = (channel * run..x.len()).step_by((channels * run).max(1));
            let terms = starts.flat_map(|start| start..start + run).map(|at| term(at, channel));
            *sum = terms.fold(0.0, |sum, term| sum + f64::from(term)) as f32;
        }
        Ok(())
    }
}

impl Signature for Channels {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let (channels, _) = self.layout(&inputs[0])?;
        (0..2).for_each(|output| outputs.set(output, DType::F32, &[channels]));
        Ok(())
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let dims = inputs[0].ranked()?;
        let channels = if self.are_last { dims.last() } else { dims.get(1) };
        Some(Fact::new(DType::F32, [channels?.clone()]))
    }
}

fn moments(channels: &Channels, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let x = inputs[0].data::<f32>()?;
    channels.add_up(&inputs[0], &mut outputs[0], |at, _| x[at])?;
    channels.add_up(&inputs[0], &mut outputs[1], |at, _| x[at] * x[at])
}

fn batch_moments(keys: &FuncConfig) -> Result<Plain> {
    let channels = Channels::new(keys)?;
    Ok(Plain::new(
        move |inputs, outputs| channels.infer(inputs, outputs),
        move |inputs, outputs| {
            moments(&channels, inputs, outputs)?;
            let count = (inputs[0].len() / outputs[0].len().max(1)).max(1) as f32;
            floats_mut::<2>(outputs)?.into_iter().flatten().for_each(|sum| *sum /= count);
            Ok(())
        },
    ))
}

fn batch_moments_gradient(keys: &FuncConfig) -> Result<Plain> {
    let channels = Channels::new(keys)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            expect_vectors(&inputs[..2], channels.layout(&inputs[2])?.0)?;
            outputs.set_like(0, &inputs[2]);
            Ok(())
        },
        move |inputs, outputs| {
            let (channels, run) = channels.layout(&inputs[2])?;
            let [dmeans, dsquares, x] = floats(inputs)?;
            let count = (x.len() / channels.max(1)) as f32;
            for (at, dx) in outputs[0].data_mut::<f32>()?.iter_mut().enumerate() {
                let channel = at / run % channels;
                *dx = (dmeans[channel] + 2.0 * x[at] * dsquares[channel]) / count;
            }
            Ok(())
        },
    ))
}

struct Backprop(Channels);

impl Signature for Backprop {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let (channels, _) = self.0.layout(&inputs[0])?;
        inputs[1..3].iter().try_for_each(|moment| expect_elements(moment, DType::F32, channels))?;
        inputs[3].expect_like(&inputs[0])?;
        self.0.infer(inputs, outputs)
    }
}

fn backprop(
    Backprop(channels): &Backprop,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let x = inputs[0].data::<f32>()?;
    let mean = inputs[1].data::<f32>()?;
    let inv_std = inputs[2].data::<f32>()?;
    let dy = inputs[3].data::<f32>()?;
    channels.add_up(&inputs[0], &mut outputs[0], |at, channel| {
        (x[at] - mean[channel]) * inv_std[channel] * dy[at]
    })?;
    channels.add_up(&inputs[0], &mut outputs[1], |at, _| dy[at])
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::{Array, ArrayD, Axis};
    fn sums(x: &ArrayD<f64>, axis: usize) -> ArrayD<f64> {
        Array::from_iter(x.axis_iter(Axis(axis)).map(|channel| channel.sum())).into_dyn()
    }
    let moments = |(order, axis)| {
        let both = move |x: &[ArrayD<f64>]| [sums(&x[0], axis), sums(&(&x[0] * &x[0]), axis)];
        cases::several("ChannelStats", &[cases::uniform(&[2, 3, 2, 4])], both).key("order", order)
    };
    let inputs = [&[2, 3, 2, 4][..], &[3, 1, 1], &[3, 1, 1], &[2, 3, 2, 4]].map(cases::uniform);
    let backprop = cases::several("ChannelBackpropStats", &inputs, |inputs| {
        let normalized = (&inputs[0] - &inputs[1]) * &inputs[2];
        [sums(&(normalized * &inputs[3]), 1), sums(&inputs[3], 1)]
    });
    let means = cases::several("BatchMoments", &inputs[..1], |x| {
        [sums(&x[0], 1) / 16.0, sums(&x[0].pow2(), 1) / 16.0]
    });
    vec![moments(("NCHW", 1)), moments(("NHWC", 3)), backprop, means]
});
