//! Walking the windows that slide over images, in either order of axes.

use doppio_signatures::convolution::{Axis, Geometry, Order};

/// Where the elements of images lie.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) order: Order,
    pub(crate) channels: usize,
    pub(crate) pixels: usize,
}

impl Layout {
    fn new(geometry: &Geometry, channels: usize, size: fn(&Axis) -> usize) -> Self {
        let pixels = geometry.axes.iter().map(size).fold(1, usize::saturating_mul);
        Self { order: geometry.order, channels, pixels }
    }

    pub(crate) fn of_input(geometry: &Geometry) -> Self {
        Self::new(geometry, geometry.in_channels, |axis| axis.input)
    }

    pub(crate) fn of_output(geometry: &Geometry) -> Self {
        Self::new(geometry, geometry.out_channels, |axis| axis.output)
    }

    /// That of filters, whose pixels are the taps of a window.
    pub(crate) fn of_window(geometry: &Geometry) -> Self {
        Self::new(geometry, geometry.in_channels / geometry.groups, |axis| axis.kernel)
    }

    /// The elements of one image.
    pub(crate) fn image_len(self) -> usize {
        self.channels.saturating_mul(self.pixels)
    }

    pub(crate) fn at(self, image: usize, channel: usize, pixel: usize) -> usize {
        match self.order {
            Order::Nchw => (image * self.channels + channel) * self.pixels + pixel,
            Order::Nhwc => (image * self.pixels + pixel) * self.channels + channel,
        }
    }

    /// The reverse of [`at`](Self::at).
    pub(crate) fn locate(self, at: usize) -> [usize; 3] {
        let image = at / self.image_len();
        match self.order {
            Order::Nchw => [image, at / self.pixels % self.channels, at % self.pixels],
            Order::Nhwc => [image, at % self.channels, at / self.channels % self.pixels],
        }
    }
}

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
