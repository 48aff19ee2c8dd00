//! Transposed convolution, one row of the result at a time.
//!
//! Each tap and group has a matrix of its own. It multiplies a row of `x`, and the products are added
//! to the pixels that the tap reaches, so no work goes to the gaps between strides.

use super::conv::{Call, min_rows};
use super::gemm::{Panels, center};
use crate::conv::Conv2d;
use crate::simd::{Ints, MAX_LANES, Simd, dispatch};
use crate::threads::parallel_chunks;
use crate::with_scratch;

fn panels(conv: &Conv2d) -> Panels {
    Panels { depth: conv.out_channels / conv.groups, columns: conv.in_channels / conv.groups }
}

pub(super) fn packed_len(conv: &Conv2d) -> usize {
    conv.groups * conv.window.kernel[0] * conv.window.kernel[1] * panels(conv).len()
}

pub(super) fn pack(conv: &Conv2d, weight: impl Fn(usize) -> i16, packed: &mut [i32]) {
    let (panels, taps) = (panels(conv), conv.window.kernel[0] * conv.window.kernel[1]);
    for (index, packed) in packed.chunks_mut(panels.len().max(1)).enumerate() {
        let (group, tap) = (index / taps, index % taps);
        panels.pack(packed, |depth, column| {
            weight(((group * panels.depth + depth) * taps + tap) * panels.columns + column)
        });
    }
}

/// Working memory for one row.
struct Row<'a> {
    /// A group's channels of a row of `x`, less the zero point.
    centered: &'a mut [i32],
    /// The row of the result, followed by padding of two vectors.
    sums: &'a mut [i32],
}

pub(super) fn run(call: &Call, y: &mut [u8]) {
    let (conv, panels) = (call.conv, panels(call.conv));
    let (row_len, matrix_len) = (conv.input[1] * conv.in_channels, panels.len());
    parallel_chunks(y, row_len, min_rows(row_len * panels.depth), |first, y| {
        with_scratch(call.output[1] * panels.pairs(), |centered| {
            with_scratch(row_len + 2 * MAX_LANES, |sums| {
                let mut row = Row { centered, sums };
                for (index, y) in (first..).zip(y.chunks_mut(row_len)) {
                    dispatch!(|s| {
                        row.sum(s, call, index, matrix_len);
                        row.store(s, call, y);
                    });
                }
            });
        });
    });
}

impl Row<'_> {
    /// Sums the row that has this index in the whole batch.
    #[inline(always)]
    fn sum<S: Simd>(&mut self, s: S, call: &Call, index: usize, matrix_len: usize) {
        let &Call { conv, output: [x_height, x_width], x, packed, .. } = call;
        let Conv2d { input: [height, _], out_channels, window, groups, .. } = *conv;
        let panels = panels(conv);
        self.sums.fill(0);
        for down in 0..window.kernel[0] {
            let origin = (index % height + window.pads[0]).checked_sub(down * window.dilation[0]);
            let Some(origin) = origin.filter(|origin| origin % window.stride[0] == 0) else {
                continue;
            };
            if origin / window.stride[0] >= x_height {
                continue;
            }
            let line = (index / height * x_height + origin / window.stride[0]) * x_width;
            for group in 0..groups {
                // An odd depth leaves half a pair unset, which meets a weight of zero.
                let pixels = self.centered.chunks_mut(panels.pairs().max(1));
                for (pixel, to) in (line..).zip(pixels) {
                    let from = &x.data[pixel * out_channels + group * panels.depth..];
                    center(from, x.encoding.zero_point, bytemuck::cast_slice_mut(to));
                }
                for across in 0..window.kernel[1] {
                    let matrix = (group * window.kernel[0] + down) * window.kernel[1] + across;
                    self.add_tap(s, call, [group, across], &packed[matrix * matrix_len..]);
                }
            }
        }
    }

    /// Columns past the group's end have weights of zero, so they leave their neighbours alone.
    #[inline(always)]
    fn add_tap<S: Simd>(&mut self, s: S, call: &Call, [group, across]: [usize; 2], matrix: &[i32]) {
        let Conv2d { input: [_, width], in_channels, window, .. } = *call.conv;
        let (panels, sums) = (panels(call.conv), &mut *self.sums);
        panels.multiply(
            s,
            call.output[1],
            self.centered,
            matrix,
            call.scaling.headroom,
            #[inline(always)]
            |position, column, products| {
                let pixel = window.pixel(1, position, across);
                if pixel < width {
                    let start = pixel * in_channels + group * panels.columns + column;
                    for (index, product) in products.into_iter().enumerate() {
                        let sums = &mut sums[start + index * S::LANES..];
                        (s.load_i32(sums) + product).store(sums);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn store<S: Simd>(&self, s: S, call: &Call, y: &mut [u8]) {
        let channels = call.conv.in_channels;
        for (pixel, y) in y.chunks_mut(channels).enumerate() {
            for channel in (0..channels).step_by(2 * S::LANES) {
                let sums = &self.sums[pixel * channels + channel..];
                let sums = [s.load_i32(sums), s.load_i32(&sums[S::LANES..])];
                call.scaling.store(s, channel, sums, &mut y[channel..]);
            }
        }
    }
}
