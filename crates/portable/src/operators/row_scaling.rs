//! Scaling each row by a number of its own.

use super::prelude::*;

register_signature! {
    /// `x, weights → y`: multiplies each row by its weight.
    RowMul = |_| Ok(Plain::new(scaled_by(&[DType::F32]), multiply)), inputs: 2, keeps_shape: true;
    /// `x, counts → y`: divides each row by the root of its count, unless that is 0.
    SquareRootDivide = |_| Ok(Plain::new(scaled_by(&[DType::F32, DType::I32, DType::I64]), divide)),
        inputs: 2, in_place: [(0, 0)], keeps_shape: true;
}

// The gradient of `RowMul` takes three operators, so the operator library registers it.
declare_operator! {
    SquareRootDivide, gradient: &[OutputGrad(0), Input(1)] => [0], by: SquareRootDivide;
}

fn scaled_by(dtypes: &'static [DType]) -> impl Fn(&[BufferArg], &mut OutputSpecs) -> Result<()> {
    move |inputs, outputs| {
        inputs[1].expect_dtype(dtypes)?;
        inputs[1].expect_len(rows_and_width(&inputs[0])?[0])?;
        each_float_to(DType::F32)(&inputs[..1], outputs)
    }
}

fn scale_rows(x: &BufferArg, factors: impl Iterator<Item = f32>, y: &mut BufferMut) -> Result<()> {
    let width = rows_and_width(x)?[1].max(1);
    let rows = y.data_mut::<f32>()?.chunks_mut(width).zip(x.data::<f32>()?.chunks(width));
    for ((y, x), factor) in rows.zip(factors) {
        y.iter_mut().zip(x).for_each(|(y, x)| *y = factor * x);
    }
    Ok(())
}

fn multiply(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    scale_rows(&inputs[0], inputs[1].data::<f32>()?.iter().copied(), &mut outputs[0])
}

fn divide(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    fn by(
        counts: impl Iterator<Item = f32> + Clone,
        inputs: &[BufferArg],
        y: &mut BufferMut,
    ) -> Result<()> {
        if let Some(count) = counts.clone().find(|&count| count < 0.0) {
            return Err(inputs[1].error(anyhow!("expected counts of at least 0, found {count}")));
        }
        let factors = counts.map(|count| if count == 0.0 { 1.0 } else { count.sqrt().recip() });
        scale_rows(&inputs[0], factors, y)
    }
    match inputs[1].dtype() {
        DType::F32 => by(inputs[1].data::<f32>()?.iter().copied(), inputs, &mut outputs[0]),
        _ => by(integers(&inputs[1])?.map(|count| count as f32), inputs, &mut outputs[0]),
    }
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::array;
    let x = cases::uniform(&[2, 3]);
    let divided = |counts| {
        cases::case("SquareRootDivide", &[x.clone(), counts], |x| {
            &x[0] / array![[2.0], [1.0]].into_dyn()
        })
    };
    vec![
        cases::case("RowMul", &[x.clone(), cases::uniform(&[2, 1])], |x| &x[0] * &x[1]),
        divided(cases::vector([4, 0])),
        divided(cases::floats([4.0, 0.0])),
    ]
});
