//! The maximum or mean of each window, in one to three dimensions.

use anyhow::{Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_symbolic::Fact;
use doppio_tensor::DType;

use super::convolution::Window;

register_signature! {
    /// `x → y`: the largest element of each window, in images of one to three dimensions.
    MaxPool = Pool::max, keys: Window::KEYS, keys: [Pool::GLOBAL_KEY],
        images: 1;
    /// `x → y`: the mean of each window, in images of one to three dimensions.
    AveragePool = Pool::average, keys: Window::KEYS, keys: [Pool::GLOBAL_KEY, Pool::COUNT_KEY],
        images: 1;
    /// `x, y, dy → dx` of `MaxPool`. All elements that tie for a maximum get its whole gradient.
    MaxPoolGradient = |config| Pool::max(config).map(PoolGradient), inputs: 3,
        keys: Window::KEYS, keys: [Pool::GLOBAL_KEY];
    /// `x, y, dy → dx`: shares each gradient among its window.
    AveragePoolGradient = |config| Pool::average(config).map(PoolGradient), inputs: 3,
        keys: Window::KEYS, keys: [Pool::GLOBAL_KEY, Pool::COUNT_KEY];
}

/// What a window's elements become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Max,
    Average {
        /// Whether to divide by the size of the kernel, not by the elements inside the image.
        count_padding: bool,
    },
}

pub struct Pool {
    pub window: Window,
    pub reduction: Reduction,
}

pub struct PoolGradient(pub Pool);

impl Pool {
    pub const GLOBAL_KEY: (&str, &str) =
        ("global_pooling", "Whether the window is the whole image. Default: 0.");
    pub const COUNT_KEY: (&str, &str) =
        ("count_include_pad", "Whether padding counts towards the mean. Default: 0.");

    pub fn max(config: &FuncConfig) -> Result<Self> {
        Self::new(config, Reduction::Max)
    }

    pub fn average(config: &FuncConfig) -> Result<Self> {
        let count_padding = config.get_or(Self::COUNT_KEY.0, false)?;
        Self::new(config, Reduction::Average { count_padding })
    }

    fn new(config: &FuncConfig, reduction: Reduction) -> Result<Self> {
        let window = Window::new(config)?;
        ensure!(!window.is_dilated(), "pooling takes no `dilation`");
        ensure!(!window.pads_fill_kernel(), "`pad` must be less than `kernel`");
        Ok(Self { window, reduction })
    }
}

impl Signature for Pool {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::F32])?;
        outputs.set(0, DType::F32, &self.window.slide(&inputs[0])?.output_shape());
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        self.window.slide(&inputs[0]).map_or(0, |geometry| geometry.products())
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        self.window.fact(inputs[0], None, None)
    }
}

impl Signature for PoolGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::F32])?;
        inputs[1].expect_dtype(&[DType::F32])?;
        inputs[1].expect_shape(&self.0.window.slide(&inputs[0])?.output_shape())?;
        inputs[2].expect_like(&inputs[1])?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        self.0.flops(inputs, outputs)
    }
}
