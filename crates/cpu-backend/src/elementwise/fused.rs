//! Formulas that models spell out in several steps, and that a predictor computes in one.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::elementwise as kernels;
use doppio_kernels::threads::{min_task_rows, parallel_chunks};
use doppio_signatures::elementwise::{Broadcast, HardSwish, RotateHalves, SwiGlu};

use super::loops::{HEAVY, LIGHT, map, map_inputs, operand};
use crate::arguments::floats;

register_function!(HardSwish, Cpu, hard_swish, in_place: true);
register_function!(SwiGlu, Cpu, swi_glu, in_place: true);
register_function!(RotateHalves, Cpu, rotate_halves);

fn hard_swish(keys: &HardSwish, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    map(&[operand(&inputs[0])?], outputs[0].data_mut()?, LIGHT, |x, y| {
        kernels::hard_swish(x, y, keys.scale, keys.shift);
    });
    Ok(())
}

fn swi_glu(_: &SwiGlu, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    map_inputs(Broadcast::NumPy, inputs, outputs[0].data_mut()?, HEAVY, kernels::swi_glu)
}

fn rotate_halves(_: &RotateHalves, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let layout = Broadcast::NumPy.layout(&inputs[0], &inputs[1])?;
    let width = layout.shape[layout.shape.len() - 1];
    let [x, cosines, sines] = floats(inputs)?;
    parallel_chunks(outputs[0].data_mut()?, width, min_task_rows(width), |row, y| {
        let start = row * width;
        layout.for_each_run(start..start + y.len(), |run, [x_start, angles_start]| {
            let angles = [cosines, sines].map(|table| &table[angles_start..]);
            let y = &mut y[run.start - start..run.end - start];
            kernels::rotate_halves(&x[x_start..], angles, width, y);
        });
    });
    Ok(())
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use anyhow::Result;
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;
    use doppio_tensor::ndarray::{Axis, concatenate};

    register_cases!(|| {
        let x = Tensor::from_slice(&[5], &[-7.0f32, -3.0, -1.0, 2.0, 4.0]).expect("they are five");
        let angles = || uniform(&[2, 1, 3, 10]);
        vec![
            Case::new("HardSwish", [x], hard_swish).key("scale", 2.0).key("shift", 0.5),
            Case::new("SwiGlu", [uniform(&[3, 21]), uniform(&[21])], swi_glu),
            Case::new("RotateHalves", [uniform(&[1, 4, 3, 10]), angles(), angles()], rotate_halves),
        ]
    });

    fn hard_swish(inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        let formula = |x: f32| x * (x + 3.0).clamp(0.0, 6.0) / 3.0 + 0.5;
        outputs[0].assign_array(&inputs[0].view::<f32>()?.mapv(formula))
    }

    fn swi_glu(inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        let gate = inputs[0].view::<f32>()?.mapv(|x| x / (1.0 + (-x).exp()));
        outputs[0].assign_array(&(gate * inputs[1].view::<f32>()?))
    }

    fn rotate_halves(inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        let x = inputs[0].view::<f32>()?;
        let (a, b) = x.view().split_at(Axis(3), 5);
        let turned = concatenate(Axis(3), &[(-&b).view(), a])?;
        let y = &x * &inputs[1].view::<f32>()? + &turned * &inputs[2].view::<f32>()?;
        outputs[0].assign_array(&y)
    }
}
