//! Scaling by area, as OpenCV's `INTER_AREA` does.
//!
//! A new pixel is the mean of the old ones that it covers, each weighted by its overlap. That is
//! separable: the old rows under a new row are averaged first, and then the columns of the result.
//! Only the pixels that survive the crop are computed.

use std::ops::Range;

use super::picture::Picture;

/// What happens along one axis: `source` is scaled to the length `scaled`, of which `kept` stays.
pub(super) struct Axis {
    pub(super) source: Range<usize>,
    pub(super) scaled: usize,
    pub(super) kept: Range<usize>,
}

/// A scaled and cropped part of a picture.
pub(super) struct View {
    pub(super) rows: Axis,
    pub(super) columns: Axis,
    pub(super) is_mirrored: bool,
}

/// For each new pixel along an axis, the old pixels under it and their weights.
struct Taps {
    /// The index of an old pixel, and its weight.
    taps: Vec<(usize, f32)>,
    /// The range of `taps` for each new pixel.
    spans: Vec<Range<usize>>,
}

impl Taps {
    fn new(axis: &Axis) -> Self {
        // In these units, all edges are at whole numbers.
        let old_size = axis.scaled as u128;
        let new_size = axis.source.len() as u128;
        let mut taps = Vec::new();
        let mut spans = Vec::with_capacity(axis.kept.len());
        for pixel in axis.kept.clone() {
            let start = pixel as u128 * new_size;
            let end = start + new_size;
            let first_tap = taps.len();
            taps.extend((start / old_size..end.div_ceil(old_size)).map(|old| {
                let overlap = end.min((old + 1) * old_size) - start.max(old * old_size);
                (axis.source.start + old as usize, overlap as f32 / new_size as f32)
            }));
            spans.push(first_tap..taps.len());
        }
        Self { taps, spans }
    }

    fn of_each_pixel(&self) -> impl Iterator<Item = &[(usize, f32)]> {
        self.spans.iter().map(|span| &self.taps[span.clone()])
    }

    /// The old pixels that any new one needs.
    fn extent(&self) -> Range<usize> {
        let index = |tap: Option<&(usize, f32)>| tap.map_or(0, |tap| tap.0);
        index(self.taps.first())..index(self.taps.last()) + 1
    }
}

impl View {
    /// Fills `target` with interleaved pixels, whose values are whole numbers from 0 to 255.
    pub(super) fn render(&self, picture: &Picture, target: &mut [f32]) {
        match picture.channels {
            1 => self.render_pixels::<1>(picture, target.as_chunks_mut().0),
            _ => self.render_pixels::<3>(picture, target.as_chunks_mut().0),
        }
    }

    fn render_pixels<const CHANNELS: usize>(
        &self,
        picture: &Picture,
        target: &mut [[f32; CHANNELS]],
    ) {
        let rows = Taps::new(&self.rows);
        let columns = Taps::new(&self.columns);
        let extent = columns.extent();
        let mut averaged = vec![[0.0f32; CHANNELS]; extent.len()];

        let new_rows = target.chunks_exact_mut(self.columns.kept.len());
        for (new_row, row_taps) in new_rows.zip(rows.of_each_pixel()) {
            averaged.fill([0.0; CHANNELS]);
            for &(row, weight) in row_taps {
                let old_row = &picture.pixels[(row * picture.width + extent.start) * CHANNELS..];
                for (sum, &value) in averaged.as_flattened_mut().iter_mut().zip(old_row) {
                    *sum += weight * f32::from(value);
                }
            }
            for (pixel, column_taps) in new_row.iter_mut().zip(columns.of_each_pixel()) {
                let mut sums = [0.0; CHANNELS];
                for &(column, weight) in column_taps {
                    for (sum, value) in sums.iter_mut().zip(averaged[column - extent.start]) {
                        *sum += weight * value;
                    }
                }
                *pixel = sums.map(|sum| f32::from((sum + 0.5) as u8));
            }
            if self.is_mirrored {
                new_row.reverse();
            }
        }
    }
}
