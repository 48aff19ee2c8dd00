//! The scaled cosine of the angle between rows.

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_portable::formulas::{add_scaled, wide_dot};
use doppio_signatures::paddle::{CosSim, CosSimBackward};

use super::{accumulator, row, row_mut};

register_function!(CosSim, Cpu, forward, adds: true);
register_function!(CosSimBackward, Cpu, backward, adds: true);

/// A matrix without a row of zeros. If it has one row, that stands for every row.
struct Rows<'a> {
    values: &'a [f32],
    count: usize,
    width: usize,
}

impl<'a> Rows<'a> {
    fn new(input: &BufferArg<'a>) -> Result<Self> {
        let values = input.data()?;
        let [count, width] = input.dims()?;
        match (0..count).find(|&index| row(values, index, width).iter().all(|&value| value == 0.0))
        {
            Some(index) => {
                Err(input.error(anyhow!("row {index} is all zeros, so it has no direction")))
            }
            None => Ok(Self { values, count, width }),
        }
    }

    fn get(&self, index: usize) -> &'a [f32] {
        row(self.values, index % self.count, self.width)
    }
}

fn forward(
    &CosSim { scale }: &CosSim,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let a = Rows::new(&inputs[0])?;
    let b = Rows::new(&inputs[1])?;
    for (index, y) in accumulator(&mut outputs[0])?.iter_mut().enumerate() {
        let a = a.get(index);
        let b = b.get(index);
        *y += scale * (wide_dot(a, b) / (wide_dot(a, a) * wide_dot(b, b)).sqrt()) as f32;
    }
    Ok(())
}

fn backward(
    CosSimBackward(forward): &CosSimBackward,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let dy = inputs[0].data::<f32>()?;
    let y = inputs[1].data::<f32>()?;
    let a = Rows::new(&inputs[2])?;
    let b = Rows::new(&inputs[3])?;
    for (output, (own, other)) in outputs.iter_mut().zip([(&a, &b), (&b, &a)]) {
        let gradient = accumulator(output)?;
        for (index, (&dy, &y)) in dy.iter().zip(y).enumerate() {
            let gradient = row_mut(gradient, index % own.count, own.width);
            let own = own.get(index);
            let other = other.get(index);
            let squared_norm = wide_dot(own, own);
            add_scaled(
                gradient,
                dy * forward.scale / (squared_norm * wide_dot(other, other)).sqrt() as f32,
                other,
            );
            add_scaled(gradient, -dy * y / squared_norm as f32, own);
        }
    }
    Ok(())
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use anyhow::Result;
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::{Input, Output, OutputGrad};
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;
    use doppio_tensor::ndarray::{ArrayD, Axis};

    register_cases!(|| [(4, 4), (4, 1), (0, 1)].map(case).into());

    fn case((a_rows, b_rows): (usize, usize)) -> Case {
        Case::new("CosSimForward", [uniform(&[a_rows, 9]), uniform(&[b_rows, 9])], reference)
            .key("scale", 2.0)
            .backward("CosSimBackward", &[OutputGrad(0), Output(0), Input(0), Input(1)], &[0, 1])
    }

    fn reference(inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        let a = inputs[0].view::<f32>()?;
        let b = inputs[1].view::<f32>()?;
        let by_row = |products: ArrayD<f32>| products.sum_axis(Axis(1)).insert_axis(Axis(1));
        outputs[0]
            .assign_array(&(2.0 * by_row(&a * &b) / (by_row(&a * &a) * by_row(&b * &b)).sqrt()))
    }
}
