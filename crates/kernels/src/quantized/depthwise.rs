//! Convolution of each channel by itself.
//!
//! A packed filter lists the channels tap by tap. Each weight is the low half of an `i32`.

use doppio_simd::{Ints, MAX_LANES, Simd, dispatch};
use doppio_threads::{parallel_chunks, with_scratch};

use super::call::{Call, min_rows};
use super::encoding::widen;
use super::taps::Taps;
use crate::conv::Conv2d;

/// The vectors of channels that are summed side by side.
const VECTORS: usize = 4;

/// A tap costs about as much as this many products in a matrix.
const TAP_COST: usize = 4;

fn tap_count(conv: &Conv2d) -> usize {
    conv.window.kernel[0] * conv.window.kernel[1]
}

pub(super) fn packed_len(conv: &Conv2d) -> usize {
    tap_count(conv) * conv.groups + VECTORS * MAX_LANES
}

pub(super) fn pack(conv: &Conv2d, weight: impl Fn(usize) -> i16, packed: &mut [i32]) {
    let taps = tap_count(conv);
    let channels = conv.groups;
    packed.fill(0);
    for (index, packed) in packed[..taps * channels].iter_mut().enumerate() {
        *packed = weight(index % channels * taps + index / channels).cast_unsigned().into();
    }
}

pub(super) fn run(call: &Call, y: &mut [u8]) {
    let taps = tap_count(call.conv);
    let channels = call.conv.groups;
    parallel_chunks(y, channels, min_rows(TAP_COST * taps * channels), |first, y| {
        with_scratch(taps, |taps| dispatch!(|s| run_pixels(s, call, first, taps, y)));
    });
}

/// `taps` has room for where each tap starts in the images and in the filter.
#[inline(always)]
fn run_pixels<S: Simd>(s: S, call: &Call, first: usize, taps: &mut [[usize; 2]], y: &mut [u8]) {
    let Conv2d { input, groups: channels, window, .. } = *call.conv;
    for (pixel, y) in (first..).zip(y.chunks_mut(channels)) {
        let mut count = 0;
        Taps::of(&window, [input, call.output], pixel).for_each(|source, tap| {
            taps[count] = [source * channels, tap * channels];
            count += 1;
        });
        run_pixel(s, *call, &taps[..count], y);
    }
}

/// Lanes past the last channel read whatever follows, and are not stored.
#[inline(always)]
fn run_pixel<S: Simd>(s: S, call: Call, taps: &[[usize; 2]], y: &mut [u8]) {
    let Call { x, packed, scaling, .. } = call;
    let zero_point = s.splat_i32(x.encoding.zero_point.into());
    for start in (0..y.len()).step_by(VECTORS * S::LANES) {
        let mut sums = [s.splat_i32(0); VECTORS];
        for &[pixel, tap] in taps {
            let bytes = widen::<S, VECTORS>(s, &x.data[pixel + start..]);
            let weights = &packed[tap + start..][..VECTORS * S::LANES];
            for (index, sum) in sums.iter_mut().enumerate() {
                let weights = s.load_i32(&weights[index * S::LANES..]);
                *sum = *sum + (bytes[index] - zero_point).dot_pairs(weights);
            }
        }
        for index in [0, 2] {
            let channel = start + index * S::LANES;
            if channel < y.len() {
                let first = sums[index];
                let second = sums[index + 1];
                let bits = scaling.headroom;
                let sums = [first.shift_right(bits), second.shift_right(bits)];
                scaling.store(s, channel, sums, &mut y[channel..]);
            }
        }
    }
}
