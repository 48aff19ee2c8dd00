//! Filters, packed once for every input size.
//!
//! Each group is a packed matrix with a row for each tap and input channel, in that order, and a
//! column for each output channel. With groups of one channel or of four, the filter is instead one
//! plain matrix, with those rows and all the output channels.

use doppio_gemm::transpose::{transpose, transpose_strided};
use doppio_gemm::{Finiteness, Matrix, pack, packed_len, tile_shape};
use doppio_threads::with_scratch;

use super::shape::{FilterShape, Layout, volume};
use super::winograd::Winograd;

/// A filter in a form that a convolution can use. Both are best aligned to 64 bytes.
#[derive(Clone, Copy, Debug)]
pub enum Filter<'a> {
    /// From [`FilterShape::pack`].
    Packed(&'a [f32], Finiteness),
    /// From [`Winograd::transform_filter`].
    Winograd(Winograd, &'a [f32]),
}

impl FilterShape {
    /// The length of the packed filter. Panics if the groups do not divide the channels.
    pub fn packed_len(&self) -> usize {
        let [k, n] = self.group_matrix();
        self.groups.saturating_mul(if self.runs_along_channels() {
            k * n
        } else {
            packed_len(k, n)
        })
    }

    /// Packs `raw` into [`Self::packed_len`] elements.
    pub fn pack(&self, raw: &[f32], layout: Layout, packed: &mut [f32]) {
        let [k, n] = self.group_matrix();
        assert_eq!(raw.len(), k.saturating_mul(self.out_channels), "wrong length for a raw filter");
        assert_eq!(packed.len(), self.packed_len(), "wrong length for a packed filter");
        if raw.is_empty() {
            return;
        }
        let taps = volume(&self.kernel);
        if self.runs_along_channels() {
            if layout == Layout::Nhwc || taps == k {
                return transpose(raw, self.out_channels, k, packed);
            }
            for input in 0..k / taps {
                let rows = &mut packed[input * self.out_channels..];
                let stride = k / taps * self.out_channels;
                transpose_strided(&raw[input * taps..], k, self.out_channels, taps, rows, stride);
            }
            return;
        }
        let nr = tile_shape().nr;
        let groups = raw.chunks(n * k).zip(packed.chunks_mut(packed_len(k, n)));
        for (raw, packed) in groups {
            if layout == Layout::Nhwc || taps == 1 || taps == k {
                pack(Matrix::new(raw, n, k).t(), packed);
            } else {
                for (raw, panel) in raw.chunks(nr * k).zip(packed.chunks_mut(nr * k)) {
                    pack_taps_first(
                        Matrix::new(raw, raw.len() / k, k).t(),
                        [taps, k / taps],
                        panel,
                    );
                }
            }
        }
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
