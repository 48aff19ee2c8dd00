//! Averaging bilinear samples of each bin.

use std::convert::identity;

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::resample::blend;
use doppio_kernels::threads::parallel_chunks;
use doppio_kernels::transpose::transpose;
use doppio_kernels::with_scratch;
use doppio_signatures::convolution::Order;
use doppio_signatures::detection::{RoiAlign, RoiAlignGradient};

use super::layouts;
use super::sampling::{Bins, Sampler};

register_function!(RoiAlign, Cpu, forward);
register_function!(RoiAlignGradient, Cpu, backward);

/// Regions that are worth handing to another thread.
const MIN_TASK_REGIONS: usize = 2;

fn forward(align: &RoiAlign, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let maps = align.grid.maps(&inputs[0])?;
    let sampler = Sampler::new(align, maps, &inputs[1])?;
    let (x, y) = (inputs[0].data::<f32>()?, outputs[0].data_mut::<f32>()?);
    if x.is_empty() || y.is_empty() {
        y.fill(0.0);
        return Ok(());
    }
    let [images, grids] = layouts(&align.grid, maps);
    let (channels, image_len) = (maps.channels, images.image_len());
    let each_region = |y: &mut [f32], pool: &(dyn Fn(&Bins, &mut [f32]) + Sync)| {
        parallel_chunks(y, grids.image_len(), MIN_TASK_REGIONS, |first, y| {
            for (index, y) in (first..).zip(y.chunks_mut(grids.image_len())) {
                sampler.with_bins(index, identity, |bins| pool(bins, y));
            }
        });
    };
    let blend_bins = |x: &[f32], bins: &Bins, y: &mut [f32]| {
        for (taps, y) in bins.iter().zip(y.chunks_mut(channels)) {
            blend(&x[bins.image * image_len..], taps, y);
        }
    };
    match align.grid.order {
        Order::Nhwc => each_region(y, &|bins, y| blend_bins(x, bins, y)),
        // Each result reads at least four pixels, which soon repays putting channels last.
        Order::Nchw if y.len() >= x.len() / 8 => with_scratch(x.len(), |turned: &mut [f32]| {
            for (from, to) in x.chunks(image_len).zip(turned.chunks_mut(image_len)) {
                transpose(from, channels, images.pixels, to);
            }
            each_region(y, &|bins, y| {
                with_scratch(y.len(), |grid| {
                    blend_bins(turned, bins, grid);
                    transpose(grid, grids.pixels, channels, y);
                });
            });
        }),
        Order::Nchw => each_region(y, &|bins, y| {
            let planes = x[bins.image * image_len..].chunks(images.pixels);
            for (plane, y) in planes.zip(y.chunks_mut(grids.pixels)) {
                for (taps, y) in bins.iter().zip(y) {
                    *y = taps.iter().map(|tap| tap.weight * plane[tap.pixel]).sum();
                }
            }
        }),
    }
    Ok(())
}

fn backward(
    RoiAlignGradient(align): &RoiAlignGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let maps = align.grid.maps(&inputs[0])?;
    let sampler = Sampler::new(align, maps, &inputs[1])?;
    let (dy, dx) = (inputs[2].data::<f32>()?, outputs[0].data_mut::<f32>()?);
    let [images, grids] = layouts(&align.grid, maps);
    dx.fill(0.0);
    if dy.is_empty() {
        return Ok(());
    }
    for index in 0..sampler.len() {
        sampler.with_bins(index, identity, |bins| {
            for channel in 0..maps.channels {
                for (bin, taps) in bins.iter().enumerate() {
                    let gradient = dy[grids.at(index, channel, bin)];
                    for tap in taps {
                        dx[images.at(bins.image, channel, tap.pixel)] += tap.weight * gradient;
                    }
                }
            }
        });
    }
    Ok(())
}
