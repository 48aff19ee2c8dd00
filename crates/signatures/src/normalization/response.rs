//! Local response normalisation, under Caffe2's name and Paddle's.

use anyhow::{Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};

use super::ChannelAxis;
use crate::convolution::Order;
use crate::floats::{expect_floats, map_first_input};

const SIZE: (&str, &str) =
    ("size", "The channels in a window, which starts `(size - 1) / 2` back.");
const PADDLE_KEYS: [(&str, &str); 3] =
    [SIZE, ("scale", "Multiplies the window's sum of squares."), ("pow", "The exponent.")];

register_signature! {
    /// `x → y[, denominator]`: `y = x / denominator^beta`, where the denominator is `bias` plus
    /// `alpha` times the mean square of a window of channels.
    LRN = ResponseNorm::caffe2, inputs: 1, outputs: 1..=2, keys: ResponseNorm::KEYS,
        keeps_shape: true, images: 1;
    /// `x, y, dy → dx` of `LRN`.
    LRNGradient = |config| ResponseNorm::caffe2(config).map(ResponseNormGradient),
        inputs: 3, outputs: 1, keys: ResponseNorm::KEYS;
    /// `x → y, denominator` in NCHW: `y = x / denominator^pow`, where the denominator is 1 plus
    /// `scale` times the sum of squares of a window of channels.
    CrossMapNormal = ResponseNorm::paddle, inputs: 1, outputs: 2, keys: PADDLE_KEYS;
    /// `x, y, dy, denominator → dx` of `CrossMapNormal`.
    CrossMapNormalGrad = |config| ResponseNorm::paddle(config).map(ResponseNormGradient),
        inputs: 4, outputs: 1, keys: PADDLE_KEYS;
}

/// `y = x * (bias + scale * (sum of x² in a window))^-power`.
pub struct ResponseNorm {
    pub axis: ChannelAxis,
    /// How many channels the window reaches back, and forward.
    pub reach: [usize; 2],
    pub bias: f32,
    pub scale: f32,
    pub power: f32,
}

pub struct ResponseNormGradient(pub ResponseNorm);

impl ResponseNorm {
    pub const KEYS: [(&str, &str); 5] = [
        SIZE,
        ("alpha", "Multiplies the window's mean square. Default: 0."),
        ("beta", "The exponent. Default: 0."),
        ("bias", "Added to the scaled mean square. Default: 1."),
        Order::KEY,
    ];

    fn caffe2(config: &FuncConfig) -> Result<Self> {
        Ok(Self {
            axis: ChannelAxis::from_order(config)?,
            reach: reach(config)?,
            bias: config.get_or("bias", 1.0)?,
            scale: config.get_or("alpha", 0.0f32)? / config.get::<f32>(SIZE.0)?,
            power: config.get_or("beta", 0.0)?,
        })
    }

    fn paddle(config: &FuncConfig) -> Result<Self> {
        let scale = config.get("scale")?;
        let power = config.get("pow")?;
        Ok(Self { axis: ChannelAxis::Second, reach: reach(config)?, bias: 1.0, scale, power })
    }
}

fn reach(config: &FuncConfig) -> Result<[usize; 2]> {
    let size: usize = config.get(SIZE.0)?;
    ensure!(size > 0, "`size`: expected at least 1, found 0");
    Ok([(size - 1) / 2, size / 2])
}

impl Signature for ResponseNorm {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        self.axis.planes(&inputs[0])?;
        map_first_input(inputs, outputs);
        outputs.set_like(1, &inputs[0]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        let size = (self.reach[0] + self.reach[1] + 1) as u64;
        (inputs[0].len() as u64).saturating_mul(size.saturating_mul(2).saturating_add(3))
    }
}

impl Signature for ResponseNormGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[1..].iter().try_for_each(|input| input.expect_like(&inputs[0]))?;
        self.0.infer(inputs, outputs)
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        self.0.flops(inputs, outputs).saturating_mul(2)
    }
}
