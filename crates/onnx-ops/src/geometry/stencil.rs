//! The pixels that make up a sample at one point, which serve every channel.

use crate::prelude::*;

/// Positions in an image, with their weights. It is built one axis at a time, from the first.
#[derive(Default)]
pub(super) struct Stencil {
    taps: Vec<(usize, f64)>,
    spare: Vec<(usize, f64)>,
}

impl Stencil {
    /// Starts again, with no axis.
    pub(super) fn reset(&mut self, weight: f64) {
        self.taps.clear();
        self.taps.push((0, weight));
    }

    /// Adds an axis of `size` pixels, of which these count.
    pub(super) fn add_axis(&mut self, size: usize, pixels: impl IntoIterator<Item = (usize, f64)>) {
        self.spare.clear();
        for (pixel, weight) in pixels {
            let extend =
                |&(position, so_far): &(usize, f64)| (position * size + pixel, so_far * weight);
            self.spare.extend(self.taps.iter().map(extend));
        }
        std::mem::swap(&mut self.taps, &mut self.spare);
    }

    /// Each pixel times its weight.
    pub(super) fn terms(&self, image: &[f64]) -> impl Iterator<Item = f64> {
        cancellation_point(self.taps.len() * ELEMENT_WORK);
        self.taps.iter().map(|&(position, weight)| image[position] * weight)
    }

    pub(super) fn sample(&self, image: &[f64]) -> f64 {
        self.terms(image).fold(0.0, |sum, term| sum + term)
    }
}

/// The two pixels around a coordinate, which may lie outside the image, with their weights.
pub(super) fn linear(coordinate: f64) -> [(f64, f64); 2] {
    let before = coordinate.floor();
    let fraction = coordinate - before;
    [(before, 1.0 - fraction), (before + 1.0, fraction)]
}

/// A pixel's index, if it lies in an axis of `size`.
pub(super) fn inside(pixel: f64, size: usize) -> Option<usize> {
    (0.0..size as f64).contains(&pixel).then_some(pixel as usize)
}
