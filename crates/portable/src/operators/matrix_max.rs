//! The largest element of each row or column of a batch of matrices.

use doppio_tensor::ndarray::{Axis, Zip};

use super::prelude::*;

const DOWN: Axis = Axis(1);
const ACROSS: Axis = Axis(2);

register_signature! {
    /// `x → y`: the largest element of each row of a batch of matrices.
    RowwiseMax = |_| Ok(forward(ACROSS));
    /// `x → y`: the largest element of each column of a batch of matrices.
    ColwiseMax = |_| Ok(forward(DOWN));
    /// `x, y, dy → dx` of `RowwiseMax`.
    RowwiseMaxGradient = |_| Ok(backward(ACROSS)), inputs: 3;
    /// `x, y, dy → dx` of `ColwiseMax`.
    ColwiseMaxGradient = |_| Ok(backward(DOWN)), inputs: 3;
}

declare_operator! {
    RowwiseMax, gradient: X_Y_DY => [0];
    ColwiseMax, gradient: X_Y_DY => [0];
    RowwiseMaxGradient;
    ColwiseMaxGradient;
}

fn reduced_shape(inputs: &[BufferArg], along: Axis) -> Result<[usize; 2]> {
    expect_floats(inputs)?;
    let [batch, rows, columns] = inputs[0].dims()?;
    Ok([batch, if along == ACROSS { rows } else { columns }])
}

fn forward(along: Axis) -> Plain {
    Plain::new(
        move |inputs, outputs| {
            reduced_shape(inputs, along).map(|shape| outputs.set(0, DType::F32, &shape))
        },
        move |inputs, outputs| {
            let larger = |best: f32, &x: &f32| if x > best || x.is_nan() { x } else { best };
            Zip::from(outputs[0].view_mut::<f32>()?)
                .and(inputs[0].view::<f32>()?.lanes(along))
                .for_each(|y, line| *y = line.fold(f32::NEG_INFINITY, larger));
            Ok(())
        },
    )
}

fn backward(along: Axis) -> Plain {
    Plain::new(
        move |inputs, outputs| {
            inputs[1].expect_shape(&reduced_shape(inputs, along)?)?;
            inputs[2].expect_like(&inputs[1])?;
            outputs.set_like(0, &inputs[0]);
            Ok(())
        },
        move |inputs, outputs| {
            Zip::from(outputs[0].view_mut::<f32>()?)
                .and(inputs[0].view::<f32>()?)
                .and_broadcast(inputs[1].view::<f32>()?.insert_axis(along))
                .and_broadcast(inputs[2].view::<f32>()?.insert_axis(along))
                .for_each(|dx, x, y, &dy| *dx = if x == y { dy } else { 0.0 });
            Ok(())
        },
    )
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let case = |(name, along)| {
        let x = [cases::distinct(&[2, 3, 4])];
        cases::case(name, &x, move |x| x[0].fold_axis(along, f64::MIN, |best, &x| best.max(x)))
    };
    [("RowwiseMax", ACROSS), ("ColwiseMax", DOWN)].map(case).into()
});
