//! The geometry of a convolution. Pairs are `[height, width]`.

use std::ops::Range;

/// The order of a raw filter's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Output channel, input channel of the group, height, width.
    Nchw,
    /// Output channel, height, width, input channel of the group.
    Nhwc,
}

/// A window that slides over an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Taps along each axis.
    pub kernel: [usize; 2],
    /// The distance between two windows.
    pub stride: [usize; 2],
    /// The distance between two taps.
    pub dilation: [usize; 2],
    /// Top, left, bottom and right.
    pub pads: [usize; 4],
}

impl Window {
    /// The positions of the window in an image: none where it does not fit.
    /// Panics if a kernel size, stride or dilation is zero, or the padded size overflows.
    pub fn output(&self, input: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| {
            assert!(self.kernel[axis] > 0 && self.stride[axis] > 0 && self.dilation[axis] > 0);
            let padded = input[axis]
                .checked_add(self.pads[axis])
                .and_then(|size| size.checked_add(self.pads[axis + 2]));
            let slack = padded.expect("the padded size overflows").checked_sub(self.span(axis));
            slack.map_or(0, |slack| slack / self.stride[axis] + 1)
        })
    }

    /// Whether each output pixel depends on the input pixel in its place alone.
    pub(crate) fn is_pointwise(&self) -> bool {
        self.kernel == [1, 1] && self.stride == [1, 1] && self.pads == [0; 4]
    }

    /// The pixels from the first tap to the last.
    pub(crate) fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1).saturating_mul(self.dilation[axis]).saturating_add(1)
    }

    /// The pixels from the first tap at the first of so many positions to the last tap at the last.
    pub(crate) fn covered(&self, axis: usize, positions: usize) -> usize {
        (positions - 1) * self.stride[axis] + self.span(axis)
    }

    /// The pixel under a tap of the window at `position`. In the padding it is past any image.
    #[inline(always)]
    pub(crate) fn pixel(&self, axis: usize, position: usize, tap: usize) -> usize {
        (position * self.stride[axis])
            .wrapping_add(tap.wrapping_mul(self.dilation[axis]))
            .wrapping_sub(self.pads[axis])
    }

    /// The positions at which `taps` of the window, along the width, all lie in an image of `width`.
    #[inline(always)]
    pub(crate) fn positions_inside(&self, width: usize, taps: Range<usize>) -> Range<usize> {
        let first_at = |edge: usize, tap: usize| {
            edge.saturating_sub(tap * self.dilation[1]).div_ceil(self.stride[1])
        };
        first_at(self.pads[1], taps.start)..first_at(self.pads[1] + width, taps.end - 1)
    }

    /// The taps of the window at `position` that fall inside an image of `size`.
    #[inline(always)]
    pub(crate) fn taps_inside(&self, axis: usize, position: usize, size: usize) -> Range<usize> {
        let origin = position * self.stride[axis];
        let dilation = self.dilation[axis];
        let taps_before = |edge: usize| {
            let distance = edge.saturating_sub(origin);
            self.kernel[axis].min(if dilation == 1 {
                distance
            } else {
                distance.div_ceil(dilation)
            })
        };
        taps_before(self.pads[axis])..taps_before(self.pads[axis] + size)
    }
}

/// A convolution of a batch of images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv2d {
    /// The number of images.
    pub batch: usize,
    /// The size of an image.
    pub input: [usize; 2],
    /// Input channels, of all groups together.
    pub in_channels: usize,
    /// Output channels, of all groups together.
    pub out_channels: usize,
    /// The number of independent groups of channels.
    pub groups: usize,
    /// How the filter slides.
    pub window: Window,
}

impl Conv2d {
    /// The shape of the filter.
    pub fn filter(&self) -> FilterShape {
        let &Self { in_channels, out_channels, groups, window, .. } = self;
        FilterShape { out_channels, in_channels, groups, kernel: window.kernel }
    }

    /// The size of an output image.
    pub fn output(&self) -> [usize; 2] {
        self.window.output(self.input)
    }

    /// The elements of one input image.
    pub(crate) fn image_len(&self) -> usize {
        volume(&[self.input[0], self.input[1], self.in_channels])
    }

    /// The same convolution, in which an image that is one column is one line instead.
    #[must_use]
    pub fn as_line(&self) -> Self {
        self.along(1)
    }

    /// The same convolution, in which one line, or all the pixels of a 1x1 layer, are one column.
    pub(crate) fn as_column(&self) -> Self {
        if self.window.is_pointwise() {
            return Self {
                batch: 1,
                input: [volume(&self.input).saturating_mul(self.batch), 1],
                ..*self
            };
        }
        self.along(0)
    }

    /// Exchanges the axes if the window does nothing along `axis`, and the image is one pixel there.
    fn along(&self, axis: usize) -> Self {
        let Window { kernel, stride, dilation, pads } = self.window;
        if [self.input[axis], kernel[axis], pads[axis], pads[axis + 2]] != [1, 1, 0, 0] {
            return *self;
        }
        let moved =
            |sizes: [usize; 2]| [0, 1].map(|at| if at == axis { sizes[1 - axis] } else { 1 });
        let window = Window {
            kernel: moved(kernel),
            stride: moved(stride),
            dilation: moved(dilation),
            pads: [1, 0, 3, 2].map(|at| pads[at]),
        };
        Self { input: moved(self.input), window, ..*self }
    }
}

/// All that the packed form of a filter depends on, besides the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilterShape {
    /// Output channels, of all groups together.
    pub out_channels: usize,
    /// Input channels, of all groups together.
    pub in_channels: usize,
    /// The number of independent groups of channels.
    pub groups: usize,
    /// Height and width.
    pub kernel: [usize; 2],
}

impl FilterShape {
    pub(crate) fn is_depthwise(&self) -> bool {
        self.has_groups_of(1)
    }

    /// Whether its groups are so narrow that several lie side by side in a vector.
    pub(super) fn runs_along_channels(&self) -> bool {
        self.is_depthwise() || self.has_groups_of(4)
    }

    fn has_groups_of(&self, channels: usize) -> bool {
        self.groups > 1 && [self.in_channels, self.out_channels] == [self.groups * channels; 2]
    }

    /// K and N of one group's matrix.
    pub(crate) fn group_matrix(&self) -> [usize; 2] {
        let &Self { out_channels, in_channels, groups, kernel: [height, width] } = self;
        assert!(
            in_channels % groups == 0 && out_channels % groups == 0,
            "groups must divide the channels"
        );
        [volume(&[height, width, in_channels / groups]), out_channels / groups]
    }
}

/// The product of `sizes`, or `usize::MAX`, which no slice is as long as.
pub fn volume(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |volume, &size| volume.saturating_mul(size))
}
