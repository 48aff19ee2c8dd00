//! Convolution as a product with the matrix of patches.
//!
//! The bytes must lose their zero point and widen anyway, so im2col copies a block of windows as it
//! does that. The product requantises each tile as it leaves the registers.

use doppio_gemm::int8::{EXACT_K, RhsShape, center, tile_shape};
use doppio_simd::cache::l2_floats;
use doppio_simd::{Simd, dispatch, outlined};
use doppio_threads::{parallel_chunks, with_scratch};

use super::call::{Call, min_rows};
use super::taps::Taps;
use crate::conv::Conv2d;

/// More strips than this in a block would only push the first ones out of the cache.
const MAX_BLOCK_STRIPS: usize = 8;

/// The matrix of one group.
fn rhs_shape(conv: &Conv2d) -> RhsShape {
    let [k, n] = conv.filter().group_matrix();
    RhsShape { k, n }
}

pub(super) fn packed_len(conv: &Conv2d) -> usize {
    conv.groups * rhs_shape(conv).packed_len()
}

pub(super) fn pack(conv: &Conv2d, weight: impl Fn(usize) -> i16, packed: &mut [i32]) {
    let shape = rhs_shape(conv);
    for (group, packed) in packed.chunks_mut(shape.packed_len().max(1)).enumerate() {
        shape.pack(packed, |row, column| weight((group * shape.n + column) * shape.k + row));
    }
}

pub(super) fn run(call: &Call, y: &mut [u8]) {
    let shape = rhs_shape(call.conv);
    let channels = call.conv.out_channels;
    let mr = tile_shape().mr;
    // The windows of a block stay in the second-level cache while the panels pass.
    let mc = mr * (l2_floats() / 4 / mr / shape.pairs().max(1)).clamp(1, MAX_BLOCK_STRIPS);
    parallel_chunks(y, mr * channels, min_rows(mr * channels * shape.k), |first_strip, y| {
        with_scratch(mc * shape.pairs(), |windows: &mut [i32]| {
            for (index, y) in y.chunks_mut(mc * channels).enumerate() {
                for group in 0..call.conv.groups {
                    let first = first_strip * mr + index * mc;
                    dispatch!(|s| run_block(s, call, first, group, windows, y));
                }
            }
        });
    });
}

/// Computes one group's channels of the pixels from `first` on.
#[inline(always)]
fn run_block<S: Simd>(
    s: S,
    call: &Call,
    first: usize,
    group: usize,
    windows: &mut [i32],
    y: &mut [u8],
) {
    let shape = rhs_shape(call.conv);
    let scaling = call.scaling;
    let channels = call.conv.out_channels;
    let first_channel = group * shape.n;
    let m = y.len() / channels;
    let filter = &call.packed[group * shape.packed_len()..];
    let windows = &mut windows[..m * shape.pairs()];
    gather(call, first, group, 2 * shape.pairs(), bytemuck::cast_slice_mut(windows));
    let y = &mut y[first_channel..];
    if (1..=EXACT_K).contains(&shape.k) && scaling.headroom == 0 {
        return shape.multiply(
            s,
            m,
            [windows, filter],
            y,
            #[inline(always)]
            move |y, row, column, sums| {
                let y = &mut y[row * channels + column..][..shape.n - column];
                scaling.store(s, first_channel + column, sums, y);
            },
        );
    }
    // Sums that could overflow are added up in memory first, less their last bits.
    let stride = shape.padded_n();
    with_scratch(m * stride, |sums: &mut [i32]| {
        sums.fill(0);
        shape.add_product(m, [windows, filter], scaling.headroom, sums, stride);
        for (sums, y) in sums.chunks(stride).zip(y.chunks_mut(channels)) {
            outlined!(s, scaling.store_row(s, first_channel, sums, &mut y[..shape.n]));
        }
    });
}

/// Lays out the windows of the pixels from `first` on, `row_len` apart. Padding is zero.
#[inline(always)]
fn gather(call: &Call, first: usize, group: usize, row_len: usize, windows: &mut [i16]) {
    let &Call { conv, output, x, .. } = call;
    let Conv2d { input, in_channels, window, groups, .. } = *conv;
    let zero_point = x.encoding.zero_point;
    let channels = in_channels / groups;
    if window.is_pointwise() && (groups, row_len) == (1, in_channels) {
        return center(&x.data[first * in_channels..], zero_point, windows);
    }
    windows.fill(0);
    let taps_adjoin = groups == 1 && window.dilation[1] == 1;
    for (pixel, row) in (first..).zip(windows.chunks_mut(row_len.max(1))) {
        let taps = Taps::of(&window, [input, output], pixel);
        let run = if taps_adjoin { taps.columns.len() } else { 1 };
        taps.for_each_run(
            run,
            #[inline(always)]
            |source, tap| {
                let from = &x.data[source * in_channels + group * channels..];
                center(&from[..run * channels], zero_point, &mut row[tap * channels..]);
            },
        );
    }
}
