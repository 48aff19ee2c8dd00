//! Walking the windows that slide over images.

use doppio_signatures::convolution::{Axis, Geometry};

/// The taps of the window of one output pixel that lie inside the image, each with its input pixel.
pub(crate) fn taps(geometry: &Geometry, pixel: usize) -> impl Iterator<Item = (usize, usize)> {
    let [depth, height, width] = geometry.axes;
    let rows = taps_along(height, pixel / width.output % height.output);
    let columns = taps_along(width, pixel % width.output);
    let planes = taps_along(depth, pixel / width.output / height.output);
    join(join(planes, height, rows), width, columns)
}

fn taps_along(axis: Axis, output: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    let start = output * axis.stride + axis.skip;
    let reaching = |padded: usize| padded.saturating_sub(start).div_ceil(axis.dilation);
    let inside = reaching(axis.pads[0])..reaching(axis.pads[0] + axis.input).min(axis.kernel);
    inside.map(move |tap| (tap, start + tap * axis.dilation - axis.pads[0]))
}

/// Adds the taps along a later axis to those along the earlier ones.
fn join(
    outer: impl Iterator<Item = (usize, usize)>,
    axis: Axis,
    inner: impl Iterator<Item = (usize, usize)> + Clone,
) -> impl Iterator<Item = (usize, usize)> {
    outer.flat_map(move |(tap, pixel)| {
        inner.clone().map(move |(t, p)| (tap * axis.kernel + t, pixel * axis.input + p))
    })
}
