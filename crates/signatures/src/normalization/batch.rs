//! Batch normalisation.

use anyhow::{Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::{Arity, DType};

use super::{ChannelAxis, EPSILON, epsilon};
use crate::convolution::Order;
use crate::floats::{expect_floats, expect_vectors, map_first_input};

register_signature! {
    /// Batch normalisation: `y = (x - mean) / √(variance + epsilon) * scale + bias` in each channel.
    ///
    /// With `is_test`, it is `x, scale, bias, mean, variance → y`. Otherwise it normalises by the
    /// batch's own statistics, and has four more outputs: the running `mean` and `variance`,
    /// updated, and the batch's mean and inverse deviation.
    SpatialBN = BatchNorm::new, inputs: 5..=7, outputs: 1..=5, keys: BatchNorm::KEYS,
        in_place: [(0, 0), (3, 1), (4, 2)],
        keeps_shape: true, images: 1;
    /// `x, scale, dy, mean, inverse deviation → dx, dscale, dbias` of `SpatialBN`. With `is_test`
    /// the fifth input is the variance.
    SpatialBNGradient = |config| BatchNorm::new(config).map(BatchNormGradient),
        inputs: 5..=7, outputs: 3, keys: BatchNorm::KEYS;
}

pub struct BatchNorm {
    pub axis: ChannelAxis,
    pub is_test: bool,
    pub epsilon: f32,
    pub momentum: f32,
    /// Above one, inputs 5 and 6 are sums over that many batches.
    pub batches: usize,
}

pub struct BatchNormGradient(pub BatchNorm);

impl BatchNorm {
    pub const KEYS: [(&str, &str); 5] = [
        ("is_test", "Whether to use the given statistics rather than the batch's. Default: no."),
        EPSILON,
        Order::KEY,
        ("momentum", "The share of the running statistics that a batch leaves. Default: 0.9."),
        (
            "num_batches",
            "Above 1, two more inputs hold sums over that many batches: of `x` and `x²` for each \
             channel, or in the gradient of `dscale` and `dbias`.",
        ),
    ];

    fn new(config: &FuncConfig) -> Result<Self> {
        let is_test = config.get_or("is_test", false)?;
        let momentum = config.get_or("momentum", 0.9)?;
        ensure!((0.0..=1.0).contains(&momentum), "`momentum`: expected 0 to 1, found {momentum}");
        let batches = if is_test { 1 } else { config.get_or("num_batches", 1)?.max(1) };
        Ok(Self {
            axis: ChannelAxis::from_order(config)?,
            is_test,
            epsilon: epsilon(config)?,
            momentum,
            batches,
        })
    }

    /// Checks the first input and the number of inputs, and counts the channels.
    fn channels(&self, inputs: &[BufferArg]) -> Result<usize> {
        if self.batches > 1 {
            Arity::from(7).check(inputs.len(), "inputs with `num_batches`")?;
        }
        expect_floats(inputs)?;
        Ok(self.axis.planes(&inputs[0])?.channels)
    }
}

impl Signature for BatchNorm {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let (count, what) = if self.is_test {
            (1, "outputs with `is_test`")
        } else {
            (5, "outputs without `is_test`")
        };
        Arity::from(count).check(outputs.count(), what)?;
        let channels = self.channels(inputs)?;
        expect_vectors(&inputs[1..], channels)?;
        map_first_input(inputs, outputs);
        outputs.set_like(1, &inputs[3]);
        outputs.set_like(2, &inputs[4]);
        outputs.set(3, DType::F32, &[channels]);
        outputs.set(4, DType::F32, &[channels]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        (inputs[0].len() as u64).saturating_mul(if self.is_test { 2 } else { 6 })
    }
}

impl Signature for BatchNormGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let channels = self.0.channels(inputs)?;
        inputs[1].expect_len(channels)?;
        inputs[2].expect_like(&inputs[0])?;
        expect_vectors(&inputs[3..], channels)?;
        map_first_input(inputs, outputs);
        outputs.set_like(1, &inputs[1]);
        outputs.set_like(2, &inputs[1]);
        Ok(())
    }
}
