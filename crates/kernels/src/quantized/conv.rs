//! Convolution, as the product of each window's bytes with the filter.

use super::gemm::{EXACT_DEPTH, Panels, ROWS, center};
use super::scaling::{Scaling, with_scaling};
use super::{Bytes, Target, depthwise, transposed};
use crate::conv::Conv2d;
use crate::simd::{Simd, dispatch};
use crate::threads::parallel_chunks;
use crate::with_scratch;

/// Products that are worth handing to another thread.
const MIN_TASK_PRODUCTS: usize = 1 << 18;

/// A convolution of bytes, with a filter `[out_channels, height, width, in_channels / groups]`.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// The sizes.
    pub conv: Conv2d,
    /// Whether it goes from the output of `conv` to the input.
    pub transposed: bool,
}

/// What the tasks of one call share.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) conv: &'a Conv2d,
    /// The output size of `conv`.
    pub(super) output: [usize; 2],
    pub(super) x: Bytes<'a>,
    pub(super) packed: &'a [i32],
    pub(super) scaling: Scaling<'a>,
}

impl Convolution {
    fn is_depthwise(&self) -> bool {
        let Conv2d { in_channels, out_channels, groups, window, .. } = self.conv;
        [in_channels, out_channels] == [groups; 2]
            && window.kernel[0] * window.kernel[1] <= EXACT_DEPTH
    }

    /// The elements that [`pack`](Self::pack) fills.
    pub fn packed_len(&self) -> usize {
        let conv = &self.conv;
        if self.transposed {
            transposed::packed_len(conv)
        } else if self.is_depthwise() {
            depthwise::packed_len(conv)
        } else {
            conv.groups * panels(conv).len()
        }
    }

    /// Prepares a filter. The result depends on its shape, `groups` and `transposed`, not on the
    /// images.
    pub fn pack(&self, filter: Bytes, packed: &mut [i32]) {
        let conv = &self.conv;
        let weight =
            |index: usize| i16::from(filter.data[index]) - i16::from(filter.encoding.zero_point);
        if self.transposed {
            transposed::pack(conv, weight, packed);
        } else if self.is_depthwise() {
            depthwise::pack(conv, weight, packed);
        } else {
            let panels = panels(conv);
            for (group, packed) in packed.chunks_mut(panels.len().max(1)).enumerate() {
                panels.pack(packed, |depth, column| {
                    weight((group * panels.columns + column) * panels.depth + depth)
                });
            }
        }
    }

    /// Convolves `x` with a packed filter whose step is `filter_scale`, and adds `bias(channel)`
    /// steps of the product of the two scales.
    pub fn run(
        &self,
        x: Bytes,
        (packed, filter_scale): (&[i32], f32),
        bias: &dyn Fn(usize) -> i32,
        target: Target,
        y: &mut [u8],
    ) {
        if y.is_empty() {
            return;
        }
        let (conv, factor) = (&self.conv, x.encoding.scale * filter_scale / target.encoding.scale);
        let mut sides = [conv.in_channels, conv.out_channels];
        sides.rotate_left(self.transposed.into());
        let depth = conv.window.kernel[0] * conv.window.kernel[1] * (sides[0] / conv.groups);
        with_scaling([sides[1], depth], bias, factor, target, |scaling| {
            let call = Call { conv, output: conv.output(), x, packed, scaling };
            if self.transposed {
                transposed::run(&call, y);
            } else if self.is_depthwise() {
                depthwise::run(&call, y);
            } else {
                run(&call, y);
            }
        });
    }
}

/// How many rows of `products` each make a task.
pub(super) fn min_rows(products: usize) -> usize {
    MIN_TASK_PRODUCTS.div_ceil(products.max(1))
}

/// The matrix of one group.
fn panels(conv: &Conv2d) -> Panels {
    let [height, width] = conv.window.kernel;
    Panels {
        depth: height * width * (conv.in_channels / conv.groups),
        columns: conv.out_channels / conv.groups,
    }
}

fn run(call: &Call, y: &mut [u8]) {
    /// The windows of a block stay in the second-level cache while the panels pass.
    const BLOCK_PAIRS: usize = 1 << 15;
    let (panels, channels) = (panels(call.conv), call.conv.out_channels);
    let (pairs, group_len) = (panels.pairs(), panels.len());
    let block = ROWS * (BLOCK_PAIRS / ROWS / pairs.max(1)).clamp(1, 8);
    parallel_chunks(y, ROWS * channels, min_rows(ROWS * channels * panels.depth), |tile, y| {
        with_scratch(block * pairs, |windows: &mut [i32]| {
            for (index, y) in y.chunks_mut(block * channels).enumerate() {
                for group in 0..call.conv.groups {
                    let (first, filter) = (tile * ROWS + index * block, group * group_len);
                    dispatch!(|s| run_block(s, call, [first, group, filter], windows, y));
                }
            }
        });
    });
}

/// Computes one group's channels of the pixels from `first` on. Its panels start at `filter`.
#[inline(always)]
fn run_block<S: Simd>(
    s: S,
    call: &Call,
    [first, group, filter]: [usize; 3],
    windows: &mut [i32],
    y: &mut [u8],
) {
    let (&Call { conv, packed, scaling, .. }, panels) = (call, panels(call.conv));
    let (channels, start) = (conv.out_channels, group * panels.columns);
    let rows = y.len() / channels;
    let windows = &mut windows[..rows * panels.pairs()];
    gather(call, first, group, 2 * panels.pairs(), bytemuck::cast_slice_mut(windows));
    panels.multiply(
        s,
        rows,
        windows,
        &packed[filter..],
        scaling.headroom,
        #[inline(always)]
        |row, column, sums| {
            let y = &mut y[row * channels + start + column..][..panels.columns - column];
            scaling.store(s, start + column, sums, y);
        },
    );
}

/// Lays out the windows of the pixels from `first` on, `row_len` apart. Padding is zero.
#[inline(always)]
fn gather(call: &Call, first: usize, group: usize, row_len: usize, windows: &mut [i16]) {
    let &Call { conv, output, x, .. } = call;
    let Conv2d { input: [height, width], in_channels, window, groups, .. } = *conv;
    let (zero_point, channels) = (x.encoding.zero_point, in_channels / groups);
    if (window.kernel, window.stride, window.pads) == ([1; 2], [1; 2], [0; 4])
        && (groups, row_len) == (1, in_channels)
    {
        return center(&x.data[first * in_channels..], zero_point, windows);
    }
    windows.fill(0);
    let taps_adjoin = groups == 1 && window.dilation[1] == 1;
    for (pixel, taps) in (first..).zip(windows.chunks_mut(row_len.max(1))) {
        let (image, row, column) = locate(pixel, output);
        let across = window.taps_inside(1, column, width);
        let run = if taps_adjoin { across.len().max(1) } else { 1 };
        for down in window.taps_inside(0, row, height) {
            let line = (image * height + window.pixel(0, row, down)) * width;
            for tap in across.clone().step_by(run) {
                let from = (line + window.pixel(1, column, tap)) * in_channels + group * channels;
                let to = &mut taps[(down * window.kernel[1] + tap) * channels..];
                center(&x.data[from..][..run * channels], zero_point, to);
            }
        }
    }
}

/// The image, row and column of a pixel in a batch.
#[inline(always)]
pub(super) fn locate(pixel: usize, [height, width]: [usize; 2]) -> (usize, usize, usize) {
    (pixel / width / height, pixel / width % height, pixel % width)
}
