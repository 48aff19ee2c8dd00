//! A scale and a bias for each channel.

use anyhow::{Result, ensure};
use doppio_function_registry::{BufferArg, OutputSpecs, Signature, register_signature};

use super::ChannelAxis;
use crate::convolution::Order;
use crate::floats::{expect_floats, expect_vectors, map_first_input};

register_signature! {
    /// `x, scale, bias → y`: scales and shifts each channel.
    AffineChannel = |config| ChannelAxis::from_order(config).map(Affine), inputs: 3,
        keys: [Order::KEY], in_place: [(0, 0)],
        keeps_shape: true, images: 1;
    /// `x, scale, bias → y`: scales and shifts each column of `x`, flattened to a matrix.
    ElementwiseLinear = |config| ChannelAxis::from_axis(config).map(Affine), inputs: 3,
        keys: [ChannelAxis::AXIS], in_place: [(0, 0)],
        keeps_shape: true;
    /// `dy, scale → dx`, or `dy, x, scale → dx, dscale, dbias`, of `AffineChannel`.
    AffineChannelGradient = |config| ChannelAxis::from_order(config).map(AffineGradient),
        inputs: 2..=3, outputs: 1..=3, keys: [Order::KEY];
    /// `dy, x, scale → dx, dscale, dbias` of `ElementwiseLinear`.
    ElementwiseLinearGradient = |config| ChannelAxis::from_axis(config).map(AffineGradient),
        inputs: 3, outputs: 3, keys: [ChannelAxis::AXIS];
}

pub struct Affine(pub ChannelAxis);

pub struct AffineGradient(pub ChannelAxis);

impl Signature for Affine {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        expect_vectors(&inputs[1..], self.0.planes(&inputs[0])?.channels)?;
        map_first_input(inputs, outputs);
        Ok(())
    }
}

impl Signature for AffineGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let counts = (inputs.len(), outputs.count());
        ensure!(
            matches!(counts, (2, 1) | (3, 3)),
            "expected 2 inputs and 1 output, or 3 and 3; found {} and {}",
            counts.0,
            counts.1
        );
        expect_floats(inputs)?;
        let dy = &inputs[0];
        let scale = &inputs[inputs.len() - 1];
        inputs[inputs.len() - 2].expect_like(dy)?;
        scale.expect_len(self.0.planes(dy)?.channels)?;
        map_first_input(inputs, outputs);
        outputs.set_like(1, scale);
        outputs.set_like(2, scale);
        Ok(())
    }
}
