//! Scaling one box of each image.

use std::ops::Range;

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::paddle::ScaleSubRegion;
use doppio_tensor::ndarray::{ArrayViewMut4, Slice};

register_function!(ScaleSubRegion, Cpu, scale_sub_region);

fn scale_sub_region(
    &ScaleSubRegion { value }: &ScaleSubRegion,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let shape @ [_, sizes @ ..] = inputs[0].dims::<4>()?;
    let (boxes, _) = inputs[1].data::<f32>()?.as_chunks::<6>();
    if let Some(bad) = boxes.iter().find(|bounds| ranges(bounds, sizes).is_none()) {
        return Err(
            inputs[1].error(anyhow!("the box {bad:?}, counted from 1, is not within {sizes:?}"))
        );
    }
    let y = outputs[0].data_mut()?;
    y.copy_from_slice(inputs[0].data::<f32>()?);
    let mut y = ArrayViewMut4::from_shape(shape, y)?;
    for (mut image, region) in
        y.outer_iter_mut().zip(boxes.iter().filter_map(|bounds| ranges(bounds, sizes)))
    {
        image
            .slice_each_axis_mut(|axis| Slice::from(region[axis.axis.index()].clone()))
            .map_inplace(|y| *y *= value);
    }
    Ok(())
}

/// A range that ends before it starts is empty.
fn ranges(bounds: &[f32; 6], sizes: [usize; 3]) -> Option<[Range<usize>; 3]> {
    let range = |axis: usize| {
        let first = bounds[2 * axis];
        let last = bounds[2 * axis + 1];
        let inside = first >= 1.0 && last >= 0.0 && last as usize <= sizes[axis];
        inside.then(|| (first as usize - 1).min(last as usize)..last as usize)
    };
    Some([range(0)?, range(1)?, range(2)?])
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use anyhow::Result;
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::{Input, OutputGrad};
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;

    register_cases!(|| {
        let boxes = [[1u8, 2, 2, 3, 1, 5], [3, 3, 1, 4, 2, 2], [2, 1, 1, 4, 1, 5]];
        let boxes =
            Tensor::from_slice(&[3, 6], boxes.map(|bounds| bounds.map(f32::from)).as_flattened())
                .unwrap();
        let case = Case::new("ScaleSubRegion", [uniform(&[3, 3, 4, 5]), boxes], reference)
            .key("value", -3.0);
        vec![case.backward("ScaleSubRegionGrad", &[OutputGrad(0), Input(1)], &[0])]
    });

    fn reference(inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        let x = inputs[0].view::<f32>()?;
        let boxes = inputs[1].view::<f32>()?;
        for (at, y) in outputs[0].view_mut::<f32>()?.indexed_iter_mut() {
            let within = |axis: usize| {
                (boxes[[at[0], 2 * axis]]..=boxes[[at[0], 2 * axis + 1]])
                    .contains(&(at[axis + 1] as f32 + 1.0))
            };
            *y = x[&at] * if (0..3).all(within) { -3.0 } else { 1.0 };
        }
        Ok(())
    }
}
