//! Summed-area tables.

use doppio_tensor::ndarray::{ArrayViewMutD, Axis};

use super::prelude::*;

register_signature! {
    /// `x → y`: for each corner between the pixels of NCHW images, the sum above and to its left.
    IntegralImage = |_| Ok(Plain::new(infer, forward));
    /// `x, dy → dx`: with `exact`, the gradient of `IntegralImage`.
    IntegralImageGradient = gradient, inputs: 2, keys: [
        ("exact", "Sums `dy` below and to the right, not above and to the left. Default: no."),
    ];
}

// The operator library registers `IntegralImage`, whose gradient sets a key.
declare_operator! {
    IntegralImageGradient;
}

fn table_shape(x: &BufferArg) -> Result<[usize; 4]> {
    let [images, channels, height, width] = x.dims()?;
    Ok([images, channels, height + 1, width + 1])
}

fn infer(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    expect_floats(inputs)?;
    outputs.set(0, DType::F32, &table_shape(&inputs[0])?);
    Ok(())
}

fn accumulate(mut images: ArrayViewMutD<f32>) {
    for axis in [3, 2] {
        images.accumulate_axis_inplace(Axis(axis), |before, sum| *sum += before);
    }
}

fn forward(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    outputs[0].data_mut::<f32>()?.fill(0.0);
    if !inputs[0].is_empty() {
        let mut y = outputs[0].view_mut::<f32>()?;
        for axis in [2, 3] {
            y.slice_axis_inplace(Axis(axis), (1..).into());
        }
        y.assign(&inputs[0].view::<f32>()?);
        accumulate(y);
    }
    Ok(())
}

fn gradient(keys: &FuncConfig) -> Result<Plain> {
    let is_exact = keys.get_or("exact", false)?;
    Ok(Plain::new(
        |inputs, outputs| {
            inputs[1].expect_shape(&table_shape(&inputs[0])?)?;
            each_float_to(DType::F32)(inputs, outputs)
        },
        move |inputs, outputs| {
            if inputs[0].is_empty() {
                return Ok(());
            }
            let mut dy = inputs[1].view::<f32>()?;
            let mut dx = outputs[0].view_mut::<f32>()?;
            for axis in [Axis(2), Axis(3)] {
                if is_exact {
                    dy.invert_axis(axis);
                    dx.invert_axis(axis);
                }
                dy.slice_axis_inplace(axis, (..-1).into());
            }
            dx.assign(&dy);
            accumulate(dx);
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::ArrayD;
    let sums = cases::case("IntegralImage", &[cases::uniform(&[2, 1, 3, 4])], |x| {
        let corner = |image, row, column| {
            cases::window(&x[0], &[image, 0, 0, 0], &[1, 1, row, column]).sum()
        };
        ArrayD::from_shape_fn(vec![2, 1, 4, 5], |at| corner(at[0], at[2], at[3]))
    });
    let dy = cases::tensor(&[1, 1, 2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
    vec![
        sums.key("exact", true).backward("IntegralImageGradient", X_DY, &[0]),
        cases::known("IntegralImageGradient", &[cases::uniform(&[1, 1, 1, 2]), dy], [&[1.0, 3.0]]),
    ]
});
