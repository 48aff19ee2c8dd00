//! Finding an element of a batch of images, in either order of axes.

use doppio_signatures::convolution::{Axis, Geometry, Order};

/// Where the elements of images lie.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Where the channels are.
    pub order: Order,
    /// The channels of one image.
    pub channels: usize,
    /// The pixels of one channel.
    pub pixels: usize,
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
    #[inline]
    pub fn image_len(self) -> usize {
        self.channels.saturating_mul(self.pixels)
    }

    /// The position of one element.
    #[inline]
    pub fn at(self, image: usize, channel: usize, pixel: usize) -> usize {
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
