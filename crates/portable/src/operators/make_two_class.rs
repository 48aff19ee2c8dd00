//! The probability of one class as those of two.

use super::prelude::*;

register_signature! {
    /// `p → y`: adds a last dimension that holds `1 - p` and `p`.
    MakeTwoClass = |_| Ok(TwoClasses);
    /// `dy → dp` of `MakeTwoClass`.
    MakeTwoClassGradient = |_| Ok(TwoClassesGradient);
}

register_function!(TwoClasses, Cpu, forward);
register_function!(TwoClassesGradient, Cpu, backward);

declare_operator! {
    MakeTwoClass, gradient: &[OutputGrad(0)] => [0];
    MakeTwoClassGradient;
}

struct TwoClasses;

impl Signature for TwoClasses {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::F32])?;
        let mut shape = Shape::from_slice(inputs[0].shape());
        shape.push(2);
        outputs.set(0, DType::F32, &shape);
        Ok(())
    }
}

fn forward(_: &TwoClasses, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let pairs = outputs[0].data_mut::<f32>()?.as_chunks_mut().0;
    for (pair, &p) in pairs.iter_mut().zip(inputs[0].data::<f32>()?) {
        *pair = [1.0 - p, p];
    }
    Ok(())
}

struct TwoClassesGradient;

impl Signature for TwoClassesGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::F32])?;
        let [shape @ .., 2] = inputs[0].shape() else {
            return Err(inputs[0].mismatch("a last dimension of 2"));
        };
        outputs.set(0, DType::F32, shape);
        Ok(())
    }
}

fn backward(_: &TwoClassesGradient, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let pairs = inputs[0].data::<f32>()?.as_chunks().0;
    for (dp, [no, yes]) in outputs[0].data_mut::<f32>()?.iter_mut().zip(pairs) {
        *dp = yes - no;
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::{Axis, stack};
    let p = cases::converted(&cases::distinct(&[2, 3]), DType::F32, |x| x + 0.5);
    vec![cases::case("MakeTwoClass", &[p], |inputs| {
        let rest = 1.0 - &inputs[0];
        stack(Axis(2), &[rest.view(), inputs[0].view()]).expect("they have one shape")
    })]
});
