//! The geometry of a pooling.

use std::ops::Range;

use crate::conv::Layout;
use crate::pool::Reduction;

/// The windows along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The size of the image.
    pub input: usize,
    /// The number of windows.
    pub output: usize,
    /// The size of a window.
    pub kernel: usize,
    /// The distance between two windows.
    pub stride: usize,
    /// Where the first window starts: before the image if that is padded.
    pub start: isize,
}

impl Axis {
    /// The part of the image under the window at `position`.
    #[inline(always)]
    pub(super) fn window(&self, position: usize) -> Range<usize> {
        let clip = |offset: usize| offset.saturating_add_signed(self.start).min(self.input);
        clip(position * self.stride)..clip(position * self.stride + self.kernel)
    }

    pub(super) fn is_global(&self) -> bool {
        self.output == 1 && self.start == 0 && self.kernel == self.input
    }
}

/// A pooling of a batch of images. Those of a lower rank have axes of size one in front.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool3d {
    /// The order of both input and output.
    pub layout: Layout,
    /// The number of images.
    pub batch: usize,
    /// Channels of both input and output.
    pub channels: usize,
    /// Depth, height and width.
    pub axes: [Axis; 3],
    /// What a window's pixels become.
    pub reduction: Reduction,
}
