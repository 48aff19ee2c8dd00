//! Spectral analysis.

mod fourier;
mod windows;

use crate::prelude::*;

/// The most points in a transform, a window or a bank of filters.
const MAX_POINTS: usize = 1 << 26;

/// A count in an input of one integer, unless the input is left out.
fn points(inputs: Inputs, index: usize, what: &str) -> Result<Option<usize>> {
    let check = |count: i64| {
        let points = usize::try_from(count).ok().filter(|&points| points <= MAX_POINTS);
        points.with_context(|| format!("{what}: expected 0 to {MAX_POINTS}, found {count}"))
    };
    inputs.integer(index)?.map(check).transpose()
}

fn required_points(inputs: Inputs, index: usize, what: &str) -> Result<usize> {
    points(inputs, index, what)?.with_context(|| format!("{what} is missing"))
}
