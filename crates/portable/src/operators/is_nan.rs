//! Finding NaN.

use doppio_tensor::with_dtype;

use super::prelude::*;

register_signature! {
    /// `x → y`: a `uint8` that is 1 for NaN, and otherwise 0.
    IsNaN = |_| Ok(IsNaN);
}

register_function!(IsNaN, Cpu, is_nan);

declare_operator! {
    IsNaN;
}

struct IsNaN;

impl Signature for IsNaN {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::F32, DType::F64])?;
        outputs.set(0, DType::U8, inputs[0].shape());
        outputs.keep_sequences(0, 0);
        Ok(())
    }
}

fn is_nan(_: &IsNaN, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    with_dtype!(inputs[0].dtype(), T in [f32, f64] => {
        let pairs = outputs[0].data_mut()?.iter_mut().zip(inputs[0].data::<T>()?);
        pairs.for_each(|(flag, x)| *flag = u8::from(x.is_nan()));
        Ok(())
    })
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let case = |x| cases::pointwise("IsNaN", x, |x| x.is_nan().into());
    [DType::F32, DType::F64].map(cases::some_nans).map(case).into()
});
