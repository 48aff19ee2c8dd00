//! Sampling images at a grid of points, as in Jaderberg and others' "Spatial Transformer Networks".
//!
//! A point's coordinates run from -1 to 1, and come with the last axis first.

use doppio_kernels::conv::volume;

use super::stencil::{Stencil, inside, linear};
use super::unravel;
use crate::prelude::*;
use crate::support::buffers::{collect, resized, zeros};
use crate::support::choice::choice;
use crate::support::formulas::cubic_weight;
use crate::support::numbers::{floats, store_floats};
use crate::support::sizes::{of_rank, sizes};

register_operator! {
    GridSample = grid_sample, inputs: 2;
    AffineGrid = affine_grid, inputs: 2;
}

/// A sample takes up to four pixels to the power of this.
const MAX_AXES: usize = 6;

const CUBIC_COEFFICIENT: f64 = -0.75;

#[derive(Clone, Copy, Debug)]
enum Interpolation {
    Linear,
    Nearest,
    Cubic,
}

#[derive(Clone, Copy, Debug)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

fn grid_sample(node: &mut Node) -> Result<Value> {
    use {Interpolation::*, Padding::*};
    let modes = [
        ("linear", Linear),
        ("bilinear", Linear),
        ("nearest", Nearest),
        ("cubic", Cubic),
        ("bicubic", Cubic),
    ];
    let paddings = [("zeros", Zeros), ("border", Border), ("reflection", Reflection)];
    node.apply(GridSample {
        interpolation: choice(node, "mode", &modes)?,
        padding: choice(node, "padding_mode", &paddings)?,
        aligns_corners: node.attr_or("align_corners", false)?,
    })
}

#[derive(Debug)]
struct GridSample {
    interpolation: Interpolation,
    padding: Padding,
    /// Whether -1 and 1 are the centres of the outer pixels, not their edges.
    aligns_corners: bool,
}

impl GridSample {
    fn in_pixels(&self, coordinate: f64, size: usize) -> f64 {
        let fraction = (coordinate + 1.0) / 2.0;
        let size = size as f64;
        if self.aligns_corners { fraction * (size - 1.0) } else { fraction * size - 0.5 }
    }

    /// The pixel that stands in for one that may lie outside.
    fn padded(&self, pixel: f64, size: usize) -> Option<usize> {
        let last = size as f64 - 1.0;
        let pixel = match self.padding {
            Padding::Zeros => pixel,
            Padding::Border => pixel.min(last).max(0.0),
            Padding::Reflection => {
                // An outer pixel is repeated where the mirror is its edge, not its centre.
                let repeat = if self.aligns_corners { 0.0 } else { 1.0 };
                let period = (2.0 * (last + repeat)).max(1.0);
                let phase = pixel.rem_euclid(period);
                if phase > last { period - repeat - phase } else { phase }
            }
        };
        inside(pixel, size)
    }

    fn add_axis(&self, stencil: &mut Stencil, coordinate: f64, size: usize) {
        let mut add = |pixels: &[(f64, f64)]| {
            let padded = |&(pixel, weight)| Some((self.padded(pixel, size)?, weight));
            stencil.add_axis(size, pixels.iter().filter_map(padded));
        };
        match self.interpolation {
            Interpolation::Nearest => add(&[(coordinate.round_ties_even(), 1.0)]),
            Interpolation::Linear => add(&linear(coordinate)),
            Interpolation::Cubic => add(&[-1.0, 0.0, 1.0, 2.0].map(|step| {
                let pixel = coordinate.floor() + step;
                (pixel, cubic_weight((pixel - coordinate).abs(), CUBIC_COEFFICIENT))
            })),
        }
    }
}

impl Routine for GridSample {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let dtype = inputs[0].dtype;
        vec![match (inputs[0].leading(2), inputs[1].ranked()) {
            (Some(leading), Some([_, points @ .., _])) => {
                Fact::new(dtype, leading.into_iter().chain(points.iter().cloned()))
            }
            _ => of_rank(dtype, inputs[0].rank()),
        }]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let grid = inputs.tensor(1)?;
        let (&[batch, channels, ref image @ ..], &[grids, ref output @ .., axes]) =
            (x.shape(), grid.shape())
        else {
            bail!("expected images and a grid, found {x} and {grid}")
        };
        let agree = grids == batch && axes == image.len() && axes == output.len();
        ensure!(agree, "the grid {grid} does not suit {x}");
        ensure!(
            (1..=MAX_AXES).contains(&axes),
            "expected images of 1 to {MAX_AXES} axes, found {x}"
        );
        let y = resized(&mut outputs[0], x.dtype(), &[&[batch, channels], output].concat())?;
        let pixels = volume(image);
        let points = volume(output);
        let images = floats(x)?;
        let mut samples = zeros::<f64>(y.len())?;
        let mut stencil = Stencil::default();
        for (index, point) in floats(grid)?.chunks_exact(axes).enumerate() {
            stencil.reset(1.0);
            for (&coordinate, &size) in point.iter().rev().zip(image) {
                let mut coordinate = self.in_pixels(coordinate, size);
                if grid.dtype() != DType::F64 {
                    // A point that the grid's own precision puts between two pixels is a tie.
                    coordinate = f64::from(coordinate as f32);
                }
                self.add_axis(&mut stencil, coordinate, size);
            }
            let first_plane = index / points * channels;
            for plane in first_plane..first_plane + channels {
                samples[plane * points + index % points] =
                    stencil.sample(&images[plane * pixels..]);
            }
        }
        store_floats(&samples, y)
    }
}

fn affine_grid(node: &mut Node) -> Result<Value> {
    node.apply(AffineGrid { aligns_corners: node.attr_or("align_corners", false)? })
}

/// `matrices, shape → grid`: where each matrix takes the pixels of an image of that shape.
#[derive(Debug)]
struct AffineGrid {
    aligns_corners: bool,
}

impl AffineGrid {
    fn coordinate(&self, pixel: usize, size: usize) -> f64 {
        match self.aligns_corners {
            true => 2.0 * pixel as f64 / (size - 1).max(1) as f64 - 1.0,
            false => (2.0 * pixel as f64 + 1.0) / size as f64 - 1.0,
        }
    }
}

impl Routine for AffineGrid {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let rank = inputs[1].shape().and_then(|shape| shape.first().copied());
        vec![of_rank(inputs[0].dtype, rank.filter(|&rank| rank <= 2 + MAX_AXES))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let theta = inputs.tensor(0)?;
        let shape = sizes(inputs, 1)?;
        let [batch, _, ref image @ ..] = shape[..] else {
            bail!("{shape:?} is no shape of images")
        };
        let axes = image.len();
        let expected = [batch, axes, axes + 1];
        ensure!(
            theta.shape() == expected,
            "expected matrices of shape {expected:?}, found {theta}"
        );
        let y = resized(&mut outputs[0], theta.dtype(), &[&[batch], image, &[axes]].concat())?;
        let matrices = floats(theta)?;
        let pixels = volume(image);
        let coordinate = |position: usize| {
            let point = position / axes;
            let row = &matrices[(point / pixels * axes + position % axes) * (axes + 1)..];
            let source = unravel(point % pixels, image)
                .map(|(axis, pixel)| self.coordinate(pixel, image[axis]));
            source.chain([1.0]).zip(row).map(|(coordinate, weight)| coordinate * weight).sum()
        };
        store_floats(&collect((0..y.len()).map(coordinate))?, y)
    }
}
