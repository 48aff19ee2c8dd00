//! Filters, packed once for every input size.
//!
//! Each group is a packed matrix with a row for each tap and input channel, in that order, and a
//! column for each output channel. A depthwise filter is a plain matrix of taps by channels.

use super::shape::volume;
use super::winograd::Winograd;
use crate::gemm::tile::Widths;
use crate::gemm::{Finiteness, Matrix, pack, packed_len};
use crate::scratch::with_scratch;
use crate::transpose::transpose;

/// The order of a raw filter's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Output channel, input channel of the group, height, width.
    Nchw,
    /// Output channel, height, width, input channel of the group.
    Nhwc,
}

/// A filter in a form that a convolution can use. Both are best aligned to 64 bytes.
#[derive(Clone, Copy, Debug)]
pub enum Filter<'a> {
    /// From [`FilterShape::pack`].
    Packed(&'a [f32], Finiteness),
    /// From [`Winograd::transform_filter`].
    Winograd(Winograd, &'a [f32]),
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
    /// The length of the packed filter. Panics if the groups do not divide the channels.
    pub fn packed_len(&self) -> usize {
        let [depth, columns] = self.group_matrix();
        self.groups.saturating_mul(if self.is_depthwise() {
            depth
        } else {
            packed_len(depth, columns)
        })
    }

    /// Packs `raw` into [`Self::packed_len`] elements.
    pub fn pack(&self, raw: &[f32], layout: Layout, packed: &mut [f32]) {
        let [depth, columns] = self.group_matrix();
        assert_eq!(
            raw.len(),
            depth.saturating_mul(self.out_channels),
            "wrong length for a raw filter"
        );
        assert_eq!(packed.len(), self.packed_len(), "wrong length for a packed filter");
        if raw.is_empty() {
            return;
        }
        if self.is_depthwise() {
            return transpose(raw, self.groups, depth, packed);
        }
        let (taps, width) = (volume(&self.kernel), Widths::current().panel);
        let groups = raw.chunks(columns * depth).zip(packed.chunks_mut(packed_len(depth, columns)));
        for (raw, packed) in groups {
            if layout == Layout::Nhwc || taps == 1 || taps == depth {
                pack(Matrix::new(raw, columns, depth).t(), packed);
            } else {
                for (raw, panel) in raw.chunks(width * depth).zip(packed.chunks_mut(width * depth))
                {
                    pack_taps_first(
                        Matrix::new(raw, raw.len() / depth, depth).t(),
                        [taps, depth / taps],
                        panel,
                    );
                }
            }
        }
    }

    pub(super) fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.in_channels && self.groups == self.out_channels
    }

    /// The rows and columns of one group's matrix.
    pub(super) fn group_matrix(&self) -> [usize; 2] {
        let &Self { out_channels, in_channels, groups, kernel: [height, width] } = self;
        assert!(
            in_channels % groups == 0 && out_channels % groups == 0,
            "groups must divide the channels"
        );
        [volume(&[height, width, in_channels / groups]), out_channels / groups]
    }
}

/// Packs one panel of a matrix whose rows go channel by channel, so that they go tap by tap.
fn pack_taps_first(matrix: Matrix, [taps, channels]: [usize; 2], panel: &mut [f32]) {
    let width = panel.len() / (taps * channels);
    with_scratch(panel.len(), |by_channel| {
        pack(matrix, by_channel);
        for (tap, rows) in panel.chunks_exact_mut(channels * width).enumerate() {
            for (channel, row) in rows.chunks_exact_mut(width).enumerate() {
                row.copy_from_slice(&by_channel[(channel * taps + tap) * width..][..width]);
            }
        }
    });
}
