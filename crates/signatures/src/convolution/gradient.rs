//! All gradients of a convolution in one call, as Caffe2 has them.

use anyhow::{Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use super::conv::flops;
use super::{ConvKeys, ConvTranspose, Geometry, Window};
use crate::floats::expect_floats;

register_signature! {
    /// `x, filter, dy → dfilter[, dbias][, dx]` of `Conv`.
    ConvGradient = |config| ConvGradient::new(config, false), inputs: 3, outputs: 1..=3,
        keys: Window::KEYS, keys: ConvKeys::KEYS, keys: [ConvGradient::NO_BIAS_KEY];
    /// `x, filter, dy → dfilter[, dbias][, dx]` of `ConvTranspose`.
    ConvTransposeGradient = |config| ConvGradient::new(config, true), inputs: 3, outputs: 1..=3,
        keys: Window::KEYS, keys: ConvKeys::KEYS,
        keys: [ConvTranspose::ADJ_KEY, ConvGradient::NO_BIAS_KEY];
}

pub struct ConvGradient {
    pub transposed: bool,
    /// Whether the second output is the gradient of the bias. That of the input follows.
    pub has_bias: bool,
    keys: ConvKeys,
}

impl ConvGradient {
    pub const NO_BIAS_KEY: (&str, &str) = ("no_bias", "Whether to leave out `dbias`. Default: 0.");

    fn new(config: &FuncConfig, transposed: bool) -> Result<Self> {
        let has_bias = !config.get_or("no_bias", false)?;
        Ok(Self { transposed, has_bias, keys: ConvKeys::new(config)? })
    }

    pub fn geometry(&self, inputs: &[BufferArg]) -> Result<Geometry> {
        if self.transposed {
            self.keys.transposed_geometry(&inputs[0], &inputs[1])
        } else {
            self.keys.geometry(&inputs[0], &inputs[1])
        }
    }

    /// The index of the output that is the gradient of the input, if there are that many.
    pub fn input_gradient(&self, outputs: usize) -> Option<usize> {
        Some(1 + usize::from(self.has_bias)).filter(|&index| index < outputs)
    }
}

impl Signature for ConvGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        ensure!(self.has_bias || outputs.count() < 3, "`no_bias` allows 2 outputs, found 3");
        let geometry = self.geometry(inputs)?;
        let (shape, channels) = if self.transposed {
            (geometry.input_shape(), geometry.in_channels)
        } else {
            (geometry.output_shape(), geometry.out_channels)
        };
        inputs[2].expect_shape(&shape)?;
        outputs.set_like(0, &inputs[1]);
        if self.has_bias {
            outputs.set(1, DType::F32, &[channels]);
        }
        if let Some(index) = self.input_gradient(outputs.count()) {
            outputs.set_like(index, &inputs[0]);
        }
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        flops(self.geometry(inputs), 1 + u64::from(self.input_gradient(outputs.count()).is_some()))
    }
}
