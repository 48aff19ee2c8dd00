//! Cropping and padding.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::paddle::Inset;
use doppio_tensor::ndarray::{ArrayView4, ArrayViewMut4, Axis, AxisDescription, Slice};

use super::accumulator;

register_function!(Inset, Cpu, inset, adds: true);

fn inset(inset: &Inset, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let from = inputs[0].dims::<4>()?;
    let to = outputs[0].dims::<4>()?;
    let x = ArrayView4::from_shape(from, inputs[0].data::<f32>()?)?;
    let mut y = ArrayViewMut4::from_shape(to, accumulator(&mut outputs[0])?)?;
    let [c, h, w] = inset.corner;
    let sizes = if inset.embeds { from } else { to };
    let region = |AxisDescription { axis: Axis(axis), .. }| {
        let start = [0, c, h, w][axis];
        Slice::from(start..start + sizes[axis])
    };
    if inset.embeds {
        y.slice_each_axis_mut(region).scaled_add(1.0, &x)
    } else {
        y += &x.slice_each_axis(region)
    }
    Ok(())
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use anyhow::Result;
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::OutputGrad;
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;

    register_cases!(|| {
        let crop = Case::new("Crop", [uniform(&[2, 4, 5, 6])], |x, y| shifted(x, y, [1, 0, 2]))
            .key("crop_corner", [9, 1, 0, 2])
            .output_shapes(&[&[2, 2, 4, 4]])
            .backward("CropGrad", &[OutputGrad(0)], &[0]);
        let pad = Case::new("Pad", [uniform(&[2, 2, 3, 4])], |x, y| shifted(x, y, [-1, 0, -3]))
            .key("channel", [1, 2])
            .key("height", [0, 1])
            .key("width", [3, 0])
            .output_shapes(&[&[2, 5, 4, 7]])
            .backward("PadGrad", &[OutputGrad(0)], &[0]);
        vec![crop, pad]
    });

    fn shifted(inputs: &[Tensor], outputs: &mut [Tensor], shift: [isize; 3]) -> Result<()> {
        let x = inputs[0].view::<f32>()?;
        for (at, y) in outputs[0].view_mut::<f32>()?.indexed_iter_mut() {
            let [c, h, w] = [0, 1, 2].map(|axis| at[axis + 1].wrapping_add_signed(shift[axis]));
            *y = x.get([at[0], c, h, w]).copied().unwrap_or(0.0);
        }
        Ok(())
    }
}
