//! Pooling regions of interest into grids of a fixed size.

use super::stencil::{Stencil, linear};
use crate::prelude::*;
use crate::support::buffers::{resized, zeros};
use crate::support::choice::choice;
use crate::support::numbers::{floats, store_floats};
use crate::support::rearrange::reshape;

register_operator! {
    RoiAlign = roi_align, inputs: 3, widens_halves: true;
    MaxRoiPool = max_roi_pool, inputs: 2, widens_halves: true;
}

/// The most samples along one side of a region.
const MAX_SAMPLES: usize = 1 << 14;

fn pooling_config(node: &Node, [rows, columns]: [usize; 2]) -> Result<FuncConfig> {
    let config = FuncConfig::new().with("pooled_h", rows)?.with("pooled_w", columns)?;
    config.with("spatial_scale", node.attr_or("spatial_scale", 1.0f32)?)
}

fn max_roi_pool(node: &mut Node) -> Result<Value> {
    let bins = node.attr::<Vec<usize>>("pooled_shape")?.try_into().ok();
    let config =
        pooling_config(node, bins.context("attribute `pooled_shape`: expected two sizes")?)?;
    node.call("RoIPool", config, &node.inputs()?)
}

fn roi_align(node: &mut Node) -> Result<Value> {
    let shifts = [("half_pixel", true), ("output_half_pixel", false)];
    let align = RoiAlign {
        bins: [node.attr_or("output_height", 1)?, node.attr_or("output_width", 1)?],
        scale: node.attr_or("spatial_scale", 1.0f32)?.into(),
        samples: node.attr_or("sampling_ratio", 0)?,
        is_aligned: node.version() >= 16
            && choice(node, "coordinate_transformation_mode", &shifts)?,
        takes_max: choice(node, "mode", &[("avg", false), ("max", true)])?,
    };
    let x = node.input(0)?;
    if align.takes_max || node.dtype(x)? != DType::F32 {
        return node.apply(align);
    }
    let images = node.cast(node.input(2)?, DType::F32)?;
    let images = reshape(node, images, &[-1, 1])?;
    let regions = node.op_with("Concat", &[images, node.input(1)?], &[("axis", 1i64.into())])?;
    let config = pooling_config(node, align.bins)?.with("aligned", align.is_aligned)?;
    node.call("RoIAlign", config.with("sampling_ratio", align.samples)?, &[x, regions])
}

/// `x, regions, images → y`, for the modes and types that the tuned function lacks.
#[derive(Debug)]
struct RoiAlign {
    bins: [usize; 2],
    scale: f64,
    /// Along each side of a bin. Zero means about one a pixel.
    samples: usize,
    is_aligned: bool,
    /// A bin is the largest term of its samples' interpolations, not the samples' mean.
    takes_max: bool,
}

impl RoiAlign {
    /// The coordinates of each bin's samples, along one side of a region.
    fn coordinates(&self, edges: [f64; 2], bins: usize) -> Result<Vec<Vec<f64>>> {
        let [start, end] =
            edges.map(|edge| edge * self.scale - if self.is_aligned { 0.5 } else { 0.0 });
        let len = if self.is_aligned { end - start } else { (end - start).max(1.0) };
        let bin_len = len / bins as f64;
        let samples = if self.samples > 0 { self.samples } else { bin_len.ceil() as usize };
        ensure!(
            samples.saturating_mul(bins) <= MAX_SAMPLES,
            "a region needs over {MAX_SAMPLES} samples a side"
        );
        let place = |bin: usize, sample: usize| {
            start + bin_len * (bin as f64 + (sample as f64 + 0.5) / samples as f64)
        };
        Ok((0..bins).map(|bin| (0..samples).map(|sample| place(bin, sample)).collect()).collect())
    }
}

/// A sample up to one pixel outside the image takes the border, and one further out is zero.
fn add_axis(stencil: &mut Stencil, coordinate: f64, size: usize) {
    let last = size as f64 - 1.0;
    let is_near = size > 0 && (-1.0..=size as f64).contains(&coordinate);
    let pixels = linear(coordinate.min(last).max(0.0))
        .map(|(pixel, weight)| (pixel.min(last) as usize, weight));
    stencil.add_axis(size, pixels.into_iter().filter(|_| is_near));
}

impl Routine for RoiAlign {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let size = |fact: &Fact, axis: usize| {
            fact.leading(2).map_or(Dim::UNKNOWN, |dims| dims[axis].clone())
        };
        let [rows, columns] = self.bins.map(Dim::from);
        vec![Fact::new(inputs[0].dtype, [size(inputs[1], 0), size(inputs[0], 1), rows, columns])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let regions = inputs.tensor(1)?;
        let indices = inputs.integers(2)?;
        let &[batch, channels, height, width] = x.shape() else {
            bail!("expected images, found {x}")
        };
        let count = indices.len();
        ensure!(
            regions.shape() == [count, 4],
            "expected {count} regions of 4 edges, found {regions}"
        );
        let [rows, columns] = self.bins;
        let y = resized(&mut outputs[0], x.dtype(), &[count, channels, rows, columns])?;
        let images = floats(x)?;
        let mut pooled = zeros::<f64>(y.len())?;
        let mut stencil = Stencil::default();
        for (region, (edges, index)) in floats(regions)?.chunks_exact(4).zip(indices).enumerate() {
            let image = usize::try_from(index).ok().filter(|&image| image < batch);
            let image = image.with_context(|| format!("there is no image {index} in {x}"))?;
            let down = self.coordinates([edges[1], edges[3]], rows)?;
            let across = self.coordinates([edges[0], edges[2]], columns)?;
            for bin in 0..rows * columns {
                let tops = &down[bin / columns];
                let lefts = &across[bin % columns];
                let samples =
                    tops.iter().flat_map(|&top| lefts.iter().map(move |&left| [top, left]));
                for (sample, [top, left]) in samples.enumerate() {
                    stencil.reset(if self.takes_max {
                        1.0
                    } else {
                        ((tops.len() * lefts.len()) as f64).recip()
                    });
                    add_axis(&mut stencil, top, height);
                    add_axis(&mut stencil, left, width);
                    for channel in 0..channels {
                        let plane = &images[(image * channels + channel) * height * width..];
                        let result =
                            &mut pooled[(region * channels + channel) * rows * columns + bin];
                        if self.takes_max {
                            let largest = stencil.terms(plane).reduce(f64::max).unwrap_or(0.0);
                            *result = if sample == 0 { largest } else { largest.max(*result) };
                        } else {
                            *result += stencil.sample(plane);
                        }
                    }
                }
            }
        }
        store_floats(&pooled, y)
    }
}
