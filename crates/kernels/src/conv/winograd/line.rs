//! Winograd's convolution along one axis, for a filter of one line with any dilation.
//!
//! Eight pixels are evaluated at the points 0, ±1, ±2, ±½ and ∞. They give six outputs of a filter of
//! three taps, or four outputs of one of five. A longer filter is cut into chunks of four taps, the
//! last of up to five. Each chunk meets the tile after that of the chunk before, so one transform of
//! the input serves them all, and the chunks only lengthen K.
//!
//! With a dilation of `d`, every `d`-th pixel forms a signal of its own, which is called a phase.

use std::ops::Range;

use doppio_gemm::{Lhs, MIN_TASK_PRODUCTS, Target, multiply_packed, packed_len, tile_shape};
use doppio_simd::cache::{l2_floats, odd_lines};
use doppio_simd::{Floats, Simd, dispatch};
use doppio_threads::{SharedMut, free_threads, parallel_for, parallel_ranges, share, with_scratch};

use super::{FETCH_COST, TRANSFORM_COST};
use crate::conv::shape::{Conv2d, FilterShape, volume};

const POINTS: usize = 8;

/// Each finite point, and the factor that Lagrange's interpolation gives the filter's value there.
const FINITE_POINTS: [[f32; 2]; POINTS - 1] = [
    [0.0, 1.0],
    [1.0, -2.0 / 9.0],
    [-1.0, -2.0 / 9.0],
    [2.0, 1.0 / 90.0],
    [-2.0, 1.0 / 90.0],
    [0.5, 32.0 / 45.0],
    [-0.5, 32.0 / 45.0],
];

/// How a filter of some length is cut.
#[derive(Clone, Copy)]
struct Cut {
    /// The outputs of a tile.
    outputs: usize,
    chunks: usize,
}

impl Cut {
    fn of(taps: usize) -> Self {
        match taps {
            ..=3 => Self { outputs: 6, chunks: 1 },
            _ => Self { outputs: 4, chunks: (taps - 1).div_ceil(4) },
        }
    }

    /// The tiles in each phase of a line of the output.
    fn tiles(self, conv: &Conv2d) -> usize {
        conv.output()[1].div_ceil(conv.window.dilation[1]).div_ceil(self.outputs)
    }
}

pub(super) fn admits(conv: &Conv2d) -> bool {
    let window = &conv.window;
    conv.groups == 1
        && window.kernel[0] == 1
        && window.stride == [1, 1]
        && [window.pads[0], window.pads[2]] == [0, 0]
}

/// Whether it is faster than the direct method, for a convolution that it admits.
pub(super) fn pays(conv: &Conv2d) -> bool {
    let taps = conv.window.kernel[1];
    let cut = Cut::of(taps);
    let tiles = cut.tiles(conv).saturating_mul(conv.window.dilation[1]);
    let k = cut.chunks.saturating_mul(conv.in_channels).saturating_add(TRANSFORM_COST);
    let cost = volume(&[
        POINTS,
        tiles.saturating_add(FETCH_COST / 4),
        k,
        conv.out_channels + TRANSFORM_COST,
    ]);
    let direct = volume(&[conv.output()[1], taps, conv.in_channels, conv.out_channels]);
    tiles >= FETCH_COST && cost < direct / 8 * 7
}

pub(super) fn filter_len(shape: &FilterShape) -> usize {
    let k = Cut::of(shape.kernel[1]).chunks.saturating_mul(shape.in_channels);
    packed_len(k, shape.out_channels).saturating_mul(POINTS)
}

/// Writes a packed matrix for each point, with a row for each chunk and input channel.
pub(super) fn transform_filter(shape: &FilterShape, packed: &[f32], transformed: &mut [f32]) {
    let taps = shape.kernel[1];
    let Cut { outputs, chunks } = Cut::of(taps);
    let chunk_taps = POINTS + 1 - outputs;
    let tap_len = shape.in_channels * tile_shape().nr;
    transformed.fill(0.0);
    for (point, matrix) in transformed.chunks_exact_mut(transformed.len() / POINTS).enumerate() {
        for (panel, to) in packed.chunks(taps * tap_len).zip(matrix.chunks_mut(chunks * tap_len)) {
            let tap_len = panel.len() / taps;
            for (tap, weights) in panel.chunks_exact(tap_len).enumerate() {
                let chunk = (tap / outputs).min(chunks - 1);
                let power = tap - chunk * outputs;
                let factor = match FINITE_POINTS.get(point) {
                    Some([x, factor]) => x.powi(power as i32) * factor,
                    None => f32::from(power == chunk_taps - 1),
                };
                let sums = to[chunk * tap_len..].iter_mut();
                sums.zip(weights).for_each(|(sum, weight)| *sum += factor * weight);
            }
        }
    }
}

/// # Safety
/// As for [`Winograd::convolve`](super::Winograd::convolve).
pub(super) unsafe fn convolve(conv: &Conv2d, x: &[f32], filter: &[f32], target: &Target) {
    let cut = Cut::of(conv.window.kernel[1]);
    let width = conv.output()[1];
    let phases = conv.window.dilation[1].min(width);
    let tiles = cut.tiles(conv);
    // Using each weight often matters more than a block that fits the cache.
    let rows_that_fit = l2_floats() / 4 / (POINTS * (conv.in_channels + conv.out_channels));
    let rows = rows_that_fit.max(if filter.len() > l2_floats() / 2 { 132 } else { 48 });
    let blocks = tiles.div_ceil((rows / phases).max(8));
    let lines = conv.batch * conv.input[0];
    let threads = free_threads();
    let is_shared = lines * blocks >= threads;
    let blocks =
        if is_shared && lines == 1 { blocks.next_multiple_of(threads).min(tiles) } else { blocks };
    let line_len = conv.input[1] * conv.in_channels;
    let task = |index: usize| {
        let line = index / blocks;
        let x = &x[line * line_len..][..line_len];
        let block = Block { conv, cut, phases, tiles: share(tiles, blocks, index % blocks), x };
        // SAFETY: each block has its own tiles of its own line.
        unsafe { block.convolve(filter, &target.at(line * width, 0)) };
    };
    // With too few blocks, the threads share each step of each.
    if is_shared { parallel_for(lines * blocks, task) } else { (0..lines * blocks).for_each(task) }
}

/// The same tiles of every phase of one line.
struct Block<'a> {
    conv: &'a Conv2d,
    cut: Cut,
    phases: usize,
    tiles: Range<usize>,
    x: &'a [f32],
}

/// A matrix for each point, with a row for each phase and tile.
#[derive(Clone, Copy)]
struct Planes {
    /// The rows of each phase.
    tiles: usize,
    plane_len: usize,
}

impl Block<'_> {
    unsafe fn convolve(&self, filter: &[f32], target: &Target) {
        let Conv2d { in_channels, out_channels, .. } = *self.conv;
        let planes = |tiles: usize, channels: usize| Planes {
            tiles,
            plane_len: odd_lines(self.phases * tiles * channels),
        };
        let inputs = planes(self.tiles.len() + self.cut.chunks - 1, in_channels);
        let products = planes(self.tiles.len(), out_channels);
        let min_rows =
            |channels: usize| MIN_TASK_PRODUCTS.div_ceil(8 * POINTS * channels * TRANSFORM_COST);
        let m = self.phases * products.tiles;
        let matrix_len = filter.len() / POINTS;
        with_scratch(POINTS * (inputs.plane_len + products.plane_len), |scratch: &mut [f32]| {
            let input_planes = SharedMut(scratch.as_mut_ptr());
            let product_planes =
                SharedMut(input_planes.get().wrapping_add(POINTS * inputs.plane_len));
            // SAFETY: each task has its own rows of the planes.
            parallel_ranges(self.phases * inputs.tiles, min_rows(in_channels), |rows| unsafe {
                dispatch!(|s| self.transform_input(s, rows, inputs, input_planes.get()));
            });
            parallel_ranges(POINTS, MIN_TASK_PRODUCTS.div_ceil(m * matrix_len), |points| {
                for point in points {
                    let start = input_planes.get().wrapping_add(point * inputs.plane_len);
                    let lhs = Lhs {
                        line_rows: products.tiles,
                        line_stride: inputs.tiles * in_channels,
                        ..Lhs::matrix(start, in_channels, self.cut.chunks * in_channels)
                    };
                    let plane = product_planes.get().wrapping_add(point * products.plane_len);
                    let matrix = &filter[point * matrix_len..];
                    let to = &Target::plain(plane, out_channels);
                    // SAFETY: each task has its own planes, and the filter has a matrix for each.
                    unsafe { multiply_packed(lhs, matrix, 0..m, 0..out_channels, to) };
                }
            });
            // SAFETY: each task has its own tiles of the output.
            parallel_ranges(m, min_rows(out_channels), |rows| unsafe {
                let from = product_planes.get();
                match self.cut.outputs {
                    4 => {
                        dispatch!(|s| self.transform_output::<_, 4>(s, rows, products, from, target))
                    }
                    _ => {
                        dispatch!(|s| self.transform_output::<_, 6>(s, rows, products, from, target))
                    }
                }
            });
        });
    }

    /// The first output pixel of the tile in a row of the planes.
    #[inline(always)]
    fn first_pixel(&self, row: usize, planes: Planes) -> usize {
        let tile = self.tiles.start + row % planes.tiles;
        row / planes.tiles + tile * self.cut.outputs * self.conv.window.dilation[1]
    }

    #[inline(always)]
    unsafe fn transform_input<S: Simd>(
        &self,
        s: S,
        rows: Range<usize>,
        planes: Planes,
        to: *mut f32,
    ) {
        let Conv2d { input: [_, width], in_channels: channels, ref window, .. } = *self.conv;
        for row in rows {
            let first = self.first_pixel(row, planes);
            for channel in (0..channels).step_by(S::LANES) {
                let count = S::LANES.min(channels - channel);
                let mut pixels = [s.zero(); POINTS];
                for (index, vector) in pixels.iter_mut().enumerate() {
                    let pixel = window.pixel(1, first, index);
                    if pixel < width {
                        // SAFETY: the pixel lies in the line.
                        *vector = unsafe {
                            s.read_up_to(self.x.as_ptr().add(pixel * channels + channel), count)
                        };
                    }
                }
                for (point, value) in evaluate(s, pixels).into_iter().enumerate() {
                    // SAFETY: the caller vouches for the row.
                    unsafe {
                        value.write_up_to(
                            to.add(point * planes.plane_len + row * channels + channel),
                            count,
                        )
                    };
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn transform_output<S: Simd, const OUTPUTS: usize>(
        &self,
        s: S,
        rows: Range<usize>,
        planes: Planes,
        from: *const f32,
        target: &Target,
    ) {
        let channels = self.conv.out_channels;
        let width = self.conv.output()[1];
        let dilation = self.conv.window.dilation[1];
        let target = *target;
        for row in rows {
            let first = self.first_pixel(row, planes);
            for channel in (0..channels).step_by(S::LANES) {
                let count = S::LANES.min(channels - channel);
                let mut values = [s.zero(); POINTS];
                for (point, value) in values.iter_mut().enumerate() {
                    // SAFETY: the caller vouches for the row.
                    *value = unsafe {
                        s.read_up_to(
                            from.add(point * planes.plane_len + row * channels + channel),
                            count,
                        )
                    };
                }
                for (index, sum) in interpolate::<S, OUTPUTS>(s, values).into_iter().enumerate() {
                    let pixel = first + index * dilation;
                    if pixel < width {
                        // SAFETY: the pixel belongs to this tile.
                        unsafe { target.store(s, pixel, channel, sum, count) };
                    }
                }
            }
        }
    }
}

/// The input's transform. Two opposite points share the sums of the even and of the odd pixels.
#[inline(always)]
fn evaluate<S: Simd>(s: S, x: [S::F32; POINTS]) -> [S::F32; POINTS] {
    const PAIRS: [[f32; 5]; 3] =
        [[1.0, -4.25, 1.0, -4.25, 1.0], [0.25, -1.25, 0.5, -2.5, 2.0], [4.0, -5.0, 2.0, -2.5, 0.5]];
    let mut values = x;
    values[0] = (x[4] - x[2]).mul_add(s.splat(5.25), x[0] - x[6]);
    values[7] = (x[3] - x[5]).mul_add(s.splat(5.25), x[7] - x[1]);
    for (pair, [c2, c4, c1, c3, c5]) in PAIRS.into_iter().enumerate() {
        let even = x[4].mul_add(s.splat(c4), x[2].mul_add(s.splat(c2), x[6]));
        let odd = x[5].mul_add(s.splat(c5), x[3].mul_add(s.splat(c3), x[1] * s.splat(c1)));
        values[2 * pair + 1] = even + odd;
        values[2 * pair + 2] = even - odd;
    }
    values
}

/// The output's transform: output `i` is the sum of each value times its point to the power `i`.
#[inline(always)]
fn interpolate<S: Simd, const OUTPUTS: usize>(s: S, values: [S::F32; POINTS]) -> [S::F32; OUTPUTS] {
    let [zero, a, minus_a, b, minus_b, c, minus_c, infinity] = values;
    let by_parity =
        [[a + minus_a, b + minus_b, c + minus_c], [a - minus_a, b - minus_b, c - minus_c]];
    let mut outputs = [zero; OUTPUTS];
    for (power, output) in outputs.iter_mut().enumerate() {
        let [one, two, half] = by_parity[power % 2];
        let growth = (1 << power) as f32;
        *output = half.mul_add(s.splat(1.0 / growth), two.mul_add(s.splat(growth), one));
    }
    outputs[0] = outputs[0] + zero;
    outputs[OUTPUTS - 1] = outputs[OUTPUTS - 1] + infinity;
    outputs
}
