//! Requantising: from sums of products to bytes, in the fixed-point steps that Caffe2's mobile models
//! were run with.
//!
//! A deep net amplifies a single differing step, so only the same rounding gives the same detections.

use doppio_simd::{Ints, MAX_LANES, Simd};
use doppio_threads::with_scratch;

use super::encoding::Target;

/// Adds each channel's bias to a sum, and scales it to the output's steps.
#[derive(Clone, Copy)]
pub(super) struct Scaling<'a> {
    /// The bits that each partial sum must drop for the total to fit. Nearly always none.
    pub(super) headroom: i32,
    /// Less the headroom, and followed by padding of two vectors.
    bias: &'a [i32],
    factor: Factor<'a>,
    target: Target,
}

#[derive(Clone, Copy)]
enum Factor<'a> {
    /// `fraction / 2³¹ / 2^shift`, with a rounding after each of the two divisions.
    Fixed { fraction: i32, shift: i32 },
    /// One that is too large or too small for that.
    Float(f32),
    /// One for each channel, padded like the bias.
    Channels(&'a [f32]),
}

impl Factor<'_> {
    fn new(factor: f32) -> Self {
        const LEADING_ONE: i32 = 1 << 23;
        let bits = factor.to_bits().cast_signed();
        match 126 - (bits >> 23) {
            shift @ 1..=31 => {
                Self::Fixed { fraction: (bits % LEADING_ONE + LEADING_ONE) << 7, shift }
            }
            _ => Self::Float(factor),
        }
    }
}

/// Calls `work` with the scaling of sums that have at most `k` products. `factors` are one
/// for all channels, or one for each.
pub(super) fn with_scaling(
    [channels, k]: [usize; 2],
    bias: &dyn Fn(usize) -> i32,
    factors: impl ExactSizeIterator<Item = f32>,
    target: Target,
    work: impl FnOnce(Scaling),
) {
    /// Covers what rounding and the zero point add.
    const SLACK: u128 = 1 << 10;
    with_scratch(channels + 2 * MAX_LANES, |padded: &mut [i32]| {
        for (channel, padded) in padded.iter_mut().enumerate() {
            *padded = if channel < channels { bias(channel) } else { 0 };
        }
        let largest_bias = padded.iter().map(|bias| bias.unsigned_abs()).max().unwrap_or(0);
        let bound = k as u128 * 255 * 255 + u128::from(largest_bias) + SLACK;
        let headroom = bound.ilog2().saturating_sub(30).min(31).cast_signed();
        padded.iter_mut().for_each(|bias| *bias >>= headroom);
        let bias = &*padded;
        let is_shared = factors.len() == 1;
        let mut factors = factors.map(|factor| factor * (1u32 << headroom) as f32);
        let mut next = || factors.next().unwrap_or(0.0);
        if is_shared {
            return work(Scaling { headroom, bias, factor: Factor::new(next()), target });
        }
        with_scratch(bias.len(), |each: &mut [f32]| {
            each.fill_with(next);
            work(Scaling { headroom, bias, factor: Factor::Channels(each), target });
        });
    });
}

impl Scaling<'_> {
    /// Fills `to` from the sums of the channels from `first` on, which are padded to two vectors.
    #[inline(always)]
    pub(super) fn store_row<S: Simd>(self, s: S, first: usize, sums: &[i32], to: &mut [u8]) {
        for offset in (0..to.len()).step_by(2 * S::LANES) {
            let sums = [s.load_i32(&sums[offset..]), s.load_i32(&sums[offset + S::LANES..])];
            self.store(s, first + offset, sums, &mut to[offset..]);
        }
    }

    /// Stores the results of two vectors of sums from `channel` on, as many as fit.
    #[inline(always)]
    pub(super) fn store<S: Simd>(self, s: S, channel: usize, sums: [S::I32; 2], to: &mut [u8]) {
        let bias = &self.bias[channel..][..2 * S::LANES];
        let target = self.target;
        let first = sums[0] + s.load_i32(bias);
        let second = sums[1] + s.load_i32(&bias[S::LANES..]);
        let factors = match self.factor {
            Factor::Fixed { fraction, shift } => {
                let scaled = [first.mul_fraction(fraction), second.mul_fraction(fraction)];
                return target.store_shifted(s, scaled, shift, to);
            }
            Factor::Float(factor) => [s.splat(factor); 2],
            Factor::Channels(each) => {
                [s.load(&each[channel..]), s.load(&each[channel + S::LANES..])]
            }
        };
        let zero_point = s.splat(target.zero_point());
        let levels =
            [first.to_f32() * factors[0] + zero_point, second.to_f32() * factors[1] + zero_point];
        target.store(s, levels, to);
    }
}
