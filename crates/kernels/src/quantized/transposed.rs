//! Transposed convolution, one row of the result at a time.
//!
//! Each tap and group has a matrix of its own. It multiplies a row of `x`, and the products are added
//! to the pixels that the tap reaches, so no work goes to the gaps between strides.

use doppio_gemm::int8::{RhsShape, center};
use doppio_simd::{MAX_LANES, Simd, dispatch};
use doppio_threads::{parallel_chunks, with_scratch};

use super::call::{Call, min_rows};
use crate::conv::Conv2d;

fn rhs_shape(conv: &Conv2d) -> RhsShape {
    RhsShape { k: conv.out_channels / conv.groups, n: conv.in_channels / conv.groups }
}

pub(super) fn packed_len(conv: &Conv2d) -> usize {
    conv.groups * conv.window.kernel[0] * conv.window.kernel[1] * rhs_shape(conv).packed_len()
}

pub(super) fn pack(conv: &Conv2d, weight: impl Fn(usize) -> i16, packed: &mut [i32]) {
    let shape = rhs_shape(conv);
    let taps = conv.window.kernel[0] * conv.window.kernel[1];
    for (index, packed) in packed.chunks_mut(shape.packed_len().max(1)).enumerate() {
        let group = index / taps;
        let tap = index % taps;
        shape.pack(packed, |row, column| {
            weight(((group * shape.k + row) * taps + tap) * shape.n + column)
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
    let conv = call.conv;
    let shape = rhs_shape(call.conv);
    let row_len = conv.input[1] * conv.in_channels;
    let matrix_len = shape.packed_len();
    parallel_chunks(y, row_len, min_rows(row_len * shape.k), |first, y| {
        with_scratch(call.output[1] * shape.pairs(), |centered| {
            with_scratch(row_len + 2 * MAX_LANES, |sums| {
                let mut row = Row { centered, sums };
                for (index, y) in (first..).zip(y.chunks_mut(row_len)) {
                    dispatch!(|s| {
                        row.sum(call, index, matrix_len);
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
    fn sum(&mut self, call: &Call, index: usize, matrix_len: usize) {
        let &Call { conv, output: [x_height, x_width], x, packed, .. } = call;
        let Conv2d { input: [height, _], out_channels, window, groups, .. } = *conv;
        let shape = rhs_shape(conv);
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
                // An odd K leaves half a pair unset, which meets a weight of zero.
                let pixels = self.centered.chunks_mut(shape.pairs().max(1));
                for (pixel, to) in (line..).zip(pixels) {
                    let from = &x.data[pixel * out_channels + group * shape.k..];
                    center(from, x.encoding.zero_point, bytemuck::cast_slice_mut(to));
                }
                for across in 0..window.kernel[1] {
                    let matrix = (group * window.kernel[0] + down) * window.kernel[1] + across;
                    self.add_tap(call, group, across, &packed[matrix * matrix_len..]);
                }
            }
        }
    }

    /// Columns past the group's end have weights of zero, so they leave their neighbours alone.
    fn add_tap(&mut self, call: &Call, group: usize, across: usize, matrix: &[i32]) {
        let Conv2d { input: [_, width], in_channels, window, .. } = *call.conv;
        let shape = rhs_shape(call.conv);
        let inside = window.positions_inside(width, across..across + 1);
        let positions = inside.start..inside.end.min(call.output[1]);
        if positions.is_empty() {
            return;
        }
        let a = &self.centered[positions.start * shape.pairs()..];
        let first_pixel = window.pixel(1, positions.start, across);
        let sums = &mut self.sums[first_pixel * in_channels + group * shape.n..];
        let stride = window.stride[1].saturating_mul(in_channels);
        shape.add_product(positions.len(), [a, matrix], call.scaling.headroom, sums, stride);
    }

    #[inline(always)]
    fn store<S: Simd>(&self, s: S, call: &Call, y: &mut [u8]) {
        let channels = call.conv.in_channels;
        for (pixel, y) in y.chunks_mut(channels).enumerate() {
            call.scaling.store_row(s, 0, &self.sums[pixel * channels..], y);
        }
    }
}
