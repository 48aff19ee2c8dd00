//! Resampling one axis: where each output lies in the input, and which inputs it draws on.

use std::ops::{Add, Mul};

use doppio_threads::{min_task_rows, parallel_chunks};

use crate::prelude::*;
use crate::support::buffers::collect;
use crate::support::choice::choice;
use crate::support::formulas::cubic_weight;

/// How an output's position becomes one in the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Coordinates {
    HalfPixel,
    /// Centred, where the output's length was rounded down.
    HalfPixelSymmetric,
    /// A single output is the first input.
    PyTorchHalfPixel,
    /// The centre of an output pixel, counted from the edge of the input.
    TensorFlowHalfPixel,
    AlignCorners,
    Asymmetric,
    /// The corners align with those of a region.
    Crop,
}

impl Coordinates {
    pub(super) fn new(node: &Node) -> Result<Self> {
        let choices = [
            ("half_pixel", Self::HalfPixel),
            ("half_pixel_symmetric", Self::HalfPixelSymmetric),
            ("pytorch_half_pixel", Self::PyTorchHalfPixel),
            ("tf_half_pixel_for_nn", Self::TensorFlowHalfPixel),
            ("align_corners", Self::AlignCorners),
            ("asymmetric", Self::Asymmetric),
            ("tf_crop_and_resize", Self::Crop),
        ];
        choice(node, "coordinate_transformation_mode", &choices)
    }
}

/// One axis of a resizing.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub(super) from: usize,
    pub(super) to: usize,
    /// A numerator and a denominator, so that a ratio of sizes stays exact.
    pub(super) scale: [f64; 2],
    /// The part of the input to crop, as fractions of it.
    pub(super) region: [f64; 2],
}

impl Stretch {
    pub(super) fn unchanged(len: usize) -> Self {
        Self { from: len, to: len, scale: [1.0; 2], region: [0.0, 1.0] }
    }

    pub(super) fn is_unchanged(self) -> bool {
        self.from == self.to && self.scale[0] == self.scale[1] && self.region == [0.0, 1.0]
    }

    pub(super) fn factor(self) -> f64 {
        self.scale[0] / self.scale[1]
    }

    /// Where output `at` lies in the input, unless a crop puts it outside.
    pub(super) fn position(self, coordinates: Coordinates, at: usize) -> Option<f64> {
        let [from, to, at] = [self.from, self.to, at].map(|size| size as f64);
        let unscaled = |position: f64| position * self.scale[1] / self.scale[0];
        Some(match coordinates {
            _ if self.is_unchanged() => at,
            Coordinates::PyTorchHalfPixel | Coordinates::AlignCorners if self.to == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PyTorchHalfPixel => unscaled(at + 0.5) - 0.5,
            Coordinates::HalfPixelSymmetric => {
                (from - unscaled(to)) / 2.0 + unscaled(at + 0.5) - 0.5
            }
            Coordinates::TensorFlowHalfPixel => unscaled(at + 0.5),
            Coordinates::AlignCorners => at * (from - 1.0) / (to - 1.0),
            Coordinates::Asymmetric => unscaled(at),
            Coordinates::Crop => {
                let [start, end] = self.region.map(|fraction| fraction * (from - 1.0));
                let offset = if self.to == 1 {
                    (end - start) / 2.0
                } else {
                    at * (end - start) / (to - 1.0)
                };
                Some(start + offset).filter(|position| (0.0..=from - 1.0).contains(position))?
            }
        })
    }
}

/// Which of the two inputs around a position counts as the nearest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Down when enlarging and up when shrinking, as before there was a choice.
    ByScale,
}

impl Rounding {
    pub(super) fn new(node: &Node) -> Result<Self> {
        let choices = [
            ("round_prefer_floor", Self::HalfDown),
            ("round_prefer_ceil", Self::HalfUp),
            ("floor", Self::Down),
            ("ceil", Self::Up),
        ];
        choice(node, "nearest_mode", &choices)
    }

    pub(super) fn nearest(self, stretch: Stretch, position: f64) -> usize {
        // A scale such as a third is only exact to `f32`, and must yet land on whole positions.
        let position =
            if position < f64::from(1 << 22) { f64::from(position as f32) } else { position };
        let whole = match self {
            Self::HalfDown => (position - 0.5).ceil(),
            Self::HalfUp => (position + 0.5).floor(),
            Self::ByScale if stretch.factor() < 1.0 => position.ceil(),
            Self::Down | Self::ByScale => position.floor(),
            Self::Up => position.ceil(),
        };
        (whole as usize).min(stretch.from - 1)
    }
}

/// A weighting of the inputs around a position.
#[derive(Clone, Copy, Debug)]
pub(super) struct Filter {
    /// The coefficient of Keys' cubic convolution. Without it the filter is linear.
    pub(super) cubic: Option<f64>,
    /// Whether it widens as the image shrinks.
    pub(super) antialiases: bool,
    /// Whether positions outside the input have no weight, instead of the value at the edge.
    pub(super) excludes_outside: bool,
}

/// For each output, the inputs that it draws on and their weights.
pub(super) type Weights = Vec<Vec<(usize, f64)>>;

impl Filter {
    fn weight(self, distance: f64) -> f64 {
        match self.cubic {
            None => 1.0 - distance,
            Some(a) => cubic_weight(distance, a),
        }
    }

    pub(super) fn weights(self, stretch: Stretch, coordinates: Coordinates) -> Result<Weights> {
        let sharpness = if self.antialiases { stretch.factor().min(1.0) } else { 1.0 };
        let reach = if self.cubic.is_some() { 2.0 } else { 1.0 } / sharpness;
        let last = stretch.from as i64 - 1;
        let around = |position: f64| {
            let inputs = (position - reach).floor() as i64 + 1..(position + reach).ceil() as i64;
            let inputs =
                inputs.filter(|input| !self.excludes_outside || (0..=last).contains(input));
            let weigh = |input: i64| {
                (
                    input.clamp(0, last) as usize,
                    self.weight((input as f64 - position).abs() * sharpness),
                )
            };
            let mut taps = Vec::from_iter(inputs.map(weigh));
            let total: f64 = taps.iter().map(|&(_, weight)| weight).sum();
            taps.iter_mut().for_each(|(_, weight)| *weight /= total);
            taps
        };
        collect(
            (0..stretch.to)
                .map(|at| stretch.position(coordinates, at).map(around).unwrap_or_default()),
        )
    }
}

/// Resamples the middle axis of `x`, which is `[outer, len, inner]` and not empty.
pub(super) fn interpolate<T>(
    x: &[T],
    [_, len, inner]: [usize; 3],
    weights: &Weights,
    narrow: impl Fn(f64) -> T + Sync,
    y: &mut [T],
) where
    T: Copy + Default + Send + Sync + Add<Output = T> + Mul<Output = T>,
{
    let block = weights.len() * inner;
    parallel_chunks(y, block, min_task_rows(block), |first, y| {
        for (y, x) in y.chunks_exact_mut(block).zip(x[first * len * inner..].chunks(len * inner)) {
            if inner == 1 {
                let add = |sum: T, &(input, weight): &(usize, f64)| sum + x[input] * narrow(weight);
                y.iter_mut()
                    .zip(weights)
                    .for_each(|(y, taps)| *y = taps.iter().fold(T::default(), add));
                continue;
            }
            for (y, taps) in y.chunks_exact_mut(inner).zip(weights) {
                y.fill(T::default());
                for &(input, weight) in taps {
                    let weight = narrow(weight);
                    y.iter_mut().zip(&x[input * inner..]).for_each(|(y, &x)| *y = *y + x * weight);
                }
            }
        }
    });
}
