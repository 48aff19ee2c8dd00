//! Taking the largest pixel of each bin.

use std::ops::Range;

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::threads::parallel_chunks_of;
use doppio_signatures::detection::{Grid, RoiPool, RoiPoolGradient};

use super::{Regions, layouts};

register_function!(RoiPool, Cpu, forward);
register_function!(RoiPoolGradient, Cpu, backward);

/// The pixels under a bin along axis 0 (rows) or 1. Regions snap to pixels and include their ends.
fn span(grid: &Grid, roi: &[f32], axis: usize, bin: usize, size: usize) -> Range<usize> {
    let [first, last] = [1, 3].map(|y| (roi[y - axis] * grid.spatial_scale).round());
    let side = (last - first + 1.0).max(1.0) / grid.bins[axis] as f32;
    let inside = |offset: f32| ((first + offset) as usize).min(size);
    inside((bin as f32 * side).floor())..inside(((bin + 1) as f32 * side).ceil())
}

fn forward(RoiPool(grid): &RoiPool, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let maps = grid.maps(&inputs[0])?;
    let (x, regions) = (inputs[0].data::<f32>()?, Regions::new(grid, maps, &inputs[1])?);
    let ([images, grids], (y, argmax)) = (layouts(grid, maps), outputs.split_at_mut(1));
    let argmax = argmax.first_mut().map_or(Ok(&mut [][..]), BufferMut::data_mut::<i32>)?;
    let (y, len) = (y[0].data_mut::<f32>()?, grids.image_len());
    // Both outputs are cut into chunks together, which needs them to have one type.
    let both = [bytemuck::cast_slice_mut(y), argmax];
    parallel_chunks_of(both, [len; 2], 1, |first, [y, argmax]| {
        for (offset, y) in bytemuck::cast_slice_mut::<_, f32>(y).chunks_mut(len).enumerate() {
            let (image, roi) = regions.get(first + offset);
            for bin in 0..grids.pixels {
                let rows = span(grid, roi, 0, bin / grid.bins[1], maps.height);
                let columns = span(grid, roi, 1, bin % grid.bins[1], maps.width);
                let start = if rows.is_empty() || columns.is_empty() { 0.0 } else { f32::MIN };
                for channel in 0..maps.channels {
                    let mut best = (start, -1);
                    for line in rows.clone().map(|row| row * maps.width) {
                        for pixel in line + columns.start..line + columns.end {
                            let value = x[images.at(image, channel, pixel)];
                            best = if value > best.0 { (value, pixel as i32) } else { best };
                        }
                    }
                    y[grids.at(0, channel, bin)] = best.0;
                    if let Some(argmax) = argmax.get_mut(grids.at(offset, channel, bin)) {
                        *argmax = best.1;
                    }
                }
            }
        }
    });
    Ok(())
}

fn backward(
    RoiPoolGradient(grid): &RoiPoolGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let maps = grid.maps(&inputs[0])?;
    let (regions, [images, grids]) = (Regions::new(grid, maps, &inputs[1])?, layouts(grid, maps));
    let (argmax, dy) = (inputs[2].data::<i32>()?, inputs[3].data::<f32>()?);
    let dx = outputs[0].data_mut::<f32>()?;
    dx.fill(0.0);
    for (index, image) in (0..regions.len()).map(|index| (index, regions.get(index).0)) {
        for channel in 0..maps.channels {
            for at in (0..grids.pixels).map(|bin| grids.at(index, channel, bin)) {
                let Ok(pixel) = usize::try_from(argmax[at]) else { continue };
                if pixel >= images.pixels {
                    let fault = anyhow!("pixel {pixel} is out of range for {}", images.pixels);
                    return Err(inputs[2].error(fault));
                }
                dx[images.at(image, channel, pixel)] += dy[at];
            }
        }
    }
    Ok(())
}
