//! Limiting elements to a range.

use anyhow::Result;
use doppio_function_registry::signatures::elementwise::{Clip, ClipGradient};
use doppio_function_registry::{BufferArg, BufferMut, register_function};

register_function!(Clip, Cpu, clip, in_place: true);
register_function!(ClipGradient, Cpu, clip_gradient);

fn clip(&Clip { min, max }: &Clip, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let y = outputs[0].data_mut::<f32>()?;
    if inputs[0].held_by().is_none() {
        y.copy_from_slice(inputs[0].data()?);
    }
    y.iter_mut().for_each(|y| *y = y.max(min).min(max));
    Ok(())
}

fn clip_gradient(
    ClipGradient(clip): &ClipGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (y, dy) = (inputs[0].data::<f32>()?, inputs[1].data::<f32>()?);
    for ((dx, &y), &dy) in outputs[0].data_mut()?.iter_mut().zip(y).zip(dy) {
        *dx = if clip.min < y && y < clip.max { dy } else { 0.0 };
    }
    Ok(())
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::{Output, OutputGrad};
    use doppio_function_registry::testing::{Case, distinct};
    use doppio_tensor::Tensor;

    register_cases!(|| [&[][..], &[0], &[5, 7]].map(case).into());

    fn case(shape: &[usize]) -> Case {
        let reference = |inputs: &[Tensor], outputs: &mut [Tensor]| {
            outputs[0].assign_array(&inputs[0].view::<f32>()?.mapv(|x| x.clamp(-0.5, 0.25)))
        };
        Case::new("Clip", [distinct(shape)], reference)
            .key("min", -0.5)
            .key("max", 0.25)
            .in_place(0, 0)
            .backward("ClipGradient", &[Output(0), OutputGrad(0)], &[0])
    }
}
