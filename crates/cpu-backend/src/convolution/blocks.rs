//! Cutting NCHW images into a sequence of blocks.

use std::ops::Range;

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::convolution::{Axis, BlockExpand, BlockExpandGrad, Geometry};

register_function!(BlockExpand, Cpu, expand);
register_function!(BlockExpandGrad, Cpu, collapse);

fn expand(keys: &BlockExpand, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let images = inputs[0].data::<f32>()?;
    let blocks = outputs[0].data_mut::<f32>()?;
    blocks.fill(0.0);
    for_each_line(&keys.0.slide(&inputs[0])?, |image, block, len| {
        blocks[block..][..len].copy_from_slice(&images[image..][..len]);
    });
    Ok(())
}

fn collapse(keys: &BlockExpandGrad, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let geometry = keys.0.slide(&outputs[0])?;
    let blocks = inputs[0].data::<f32>()?;
    let images = outputs[0].data_mut::<f32>()?;
    images.fill(0.0);
    for_each_line(&geometry, |image, block, len| {
        images[image..][..len]
            .iter_mut()
            .zip(&blocks[block..])
            .for_each(|(sum, term)| *sum += term);
    });
    Ok(())
}

/// The pixels of the image under a block, and the tap that reads the first of them.
fn under(axis: &Axis, position: usize) -> (Range<usize>, usize) {
    let start = position * axis.stride;
    let clip = |padded: usize| padded.saturating_sub(axis.pads[0]).min(axis.input);
    (clip(start)..clip(start + axis.kernel), axis.pads[0].saturating_sub(start))
}

/// Calls `visit` with the offsets, in the images and the blocks, and the length of each line of a
/// block that lies in an image.
fn for_each_line(geometry: &Geometry, mut visit: impl FnMut(usize, usize, usize)) {
    let Geometry { batch, in_channels: channels, axes: [_, height, width], .. } = *geometry;
    for block in 0..if channels == 0 { 0 } else { batch * height.output * width.output } {
        let image = block / width.output / height.output;
        let y = block / width.output % height.output;
        let (lines, top) = under(&height, y);
        let (columns, left) = under(&width, block % width.output);
        for channel in (0..channels).filter(|_| !columns.is_empty()) {
            for (line, row) in lines.clone().zip(top..) {
                visit(
                    ((image * channels + channel) * height.input + line) * width.input
                        + columns.start,
                    ((block * channels + channel) * height.kernel + row) * width.kernel + left,
                    columns.len(),
                );
            }
        }
    }
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::OutputGrad;
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;

    register_cases!(|| vec![case([1, 1], [0, 0], [4, 5]), case([2, 4], [1, 3], [4, 4])]);

    /// Blocks of 3 by 2 in images of 6 by 6, which give `counts` blocks along each axis.
    fn case(strides: [usize; 2], paddings: [usize; 2], counts: [usize; 2]) -> Case {
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            let x = inputs[0].view::<f32>()?;
            let y = outputs[0].resized(&[2, counts[0] * counts[1], 18])?;
            for (index, y) in y.iter_mut().enumerate() {
                let block = index / 18;
                let tap = [index / 2 % 3, index % 2];
                let position = [block / counts[1] % counts[0], block % counts[1]];
                let [row, column] = [0, 1].map(|axis| {
                    (position[axis] * strides[axis] + tap[axis]).wrapping_sub(paddings[axis])
                });
                let at = [block / counts[0] / counts[1], index / 6 % 3, row, column];
                *y = x.get(at).copied().unwrap_or(0.0);
            }
            Ok(())
        };
        Case::new("BlockExpand", [uniform(&[2, 3, 6, 6])], reference)
            .key("strides", strides)
            .key("paddings", paddings)
            .key("blocks", [3, 2])
            .backward("BlockExpandGrad", &[OutputGrad(0)], &[0])
    }
}
