//! A function that is no member of a family: one closure for its shapes and one for its elements.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, OutputSpecs, Signature, register_function};
use doppio_signatures::floats::expect_floats;
use doppio_tensor::DType;

register_function!(Plain, Cpu, Plain::compute);

type Infer = dyn Fn(&[BufferArg], &mut OutputSpecs) -> Result<()> + Send;
type Compute = dyn Fn(&[BufferArg], &mut [BufferMut]) -> Result<()> + Send;

pub(crate) struct Plain {
    infer: Box<Infer>,
    compute: Box<Compute>,
}

impl Plain {
    /// `infer` is [`Signature::infer`], on whose checks `compute` may rely.
    pub(crate) fn new(
        infer: impl Fn(&[BufferArg], &mut OutputSpecs) -> Result<()> + Send + 'static,
        compute: impl Fn(&[BufferArg], &mut [BufferMut]) -> Result<()> + Send + 'static,
    ) -> Self {
        Self { infer: Box::new(infer), compute: Box::new(compute) }
    }

    fn compute(&self, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
        (self.compute)(inputs, outputs)
    }
}

impl Signature for Plain {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        (self.infer)(inputs, outputs)
    }
}

/// The rule of a function from `float32` to a `dtype` for each element of its first input.
pub(crate) fn each_float_to(dtype: DType) -> impl Fn(&[BufferArg], &mut OutputSpecs) -> Result<()> {
    move |inputs, outputs| {
        expect_floats(inputs)?;
        outputs.set(0, dtype, inputs[0].shape());
        Ok(())
    }
}
