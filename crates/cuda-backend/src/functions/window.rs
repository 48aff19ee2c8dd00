//! Where a window lies on images, as kernels/window.cuh takes it.

use doppio_signatures::convolution::{Axis, Geometry, Order};

use crate::launch::{Packed, Parameter};

pub(super) struct Window {
    pub(super) geometry: Geometry,
    pub(super) channels_last: bool,
    pub(super) in_pixels: usize,
    pub(super) out_pixels: usize,
    pub(super) taps: usize,
}

impl From<Geometry> for Window {
    fn from(geometry: Geometry) -> Self {
        let count = |size: fn(&Axis) -> usize| {
            geometry.axes.iter().map(size).fold(1, usize::saturating_mul)
        };
        Self {
            geometry,
            channels_last: geometry.order == Order::Nhwc,
            in_pixels: count(|axis| axis.input),
            out_pixels: count(|axis| axis.output),
            taps: count(|axis| axis.kernel),
        }
    }
}

impl Parameter for Window {
    fn pack(&self, into: &mut Packed) {
        let Geometry { in_channels, out_channels, groups, axes, .. } = self.geometry;
        let last = usize::from(self.channels_last);
        [in_channels, self.in_pixels, last].pack(into);
        [out_channels, self.out_pixels, last].pack(into);
        [in_channels / groups.max(1), self.taps, last].pack(into);
        groups.pack(into);
        for Axis { input, output, kernel, stride, dilation, pads, skip } in axes {
            [input, output, kernel, stride, dilation].pack(into);
            (skip as i64 - pads[0] as i64).pack(into);
        }
    }
}
