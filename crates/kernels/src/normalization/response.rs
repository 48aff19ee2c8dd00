//! Local response normalisation across channels, from Krizhevsky, Sutskever and Hinton's "ImageNet
//! Classification with Deep Convolutional Neural Networks".

use doppio_simd::{Floats, MAX_LANES, Simd, dispatch, for_vectors};
use doppio_threads::{min_task_rows, parallel_chunks, with_scratch};

use super::channels::Channels;
use crate::elementwise::math::ln;

/// `y = x * denominator^-power`, where the denominator is `bias + scale * (sum of x² in a window)`.
#[derive(Clone, Copy, Debug)]
pub struct Response {
    /// The array.
    pub channels: Channels,
    /// How many channels the window reaches back, and forward.
    pub reach: [usize; 2],
    /// Added to the scaled sum.
    pub bias: f32,
    /// Multiplies the sum.
    pub scale: f32,
    /// The exponent.
    pub power: f32,
}

impl Response {
    /// Writes the denominators of `x`.
    pub fn denominators(&self, x: &[f32], denominators: &mut [f32]) {
        self.window_sums(self.reach, [x, x], self.bias, self.scale, denominators);
    }

    /// Writes the normalised `x`.
    pub fn normalize(&self, x: &[f32], denominators: &[f32], y: &mut [f32]) {
        parallel_chunks(y, 1, min_task_rows(4), |first, y| {
            let [x, denominators] = [x, denominators].map(|all| &all[first..]);
            dispatch!(|s| for_vectors!(s, y.len(), |at| {
                at.store(at.load(x) * self.inverse_power(s, at.load(denominators)), y);
            }));
        });
    }

    /// Writes the gradient of `x`.
    pub fn gradient(&self, [x, y, dy, denominators]: [&[f32]; 4], dx: &mut [f32]) {
        with_scratch(y.len(), |ratios: &mut [f32]| {
            for ((ratio, y), denominator) in ratios.iter_mut().zip(y).zip(denominators) {
                *ratio = y / denominator;
            }
            // The windows that hold a channel lie around it in mirror image.
            let [back, forward] = self.reach;
            self.window_sums(
                [forward, back],
                [dy, ratios],
                0.0,
                -2.0 * self.scale * self.power,
                dx,
            );
        });
        parallel_chunks(dx, 1, min_task_rows(4), |first, dx| {
            let [x, dy, denominators] = [x, dy, denominators].map(|all| &all[first..]);
            dispatch!(|s| for_vectors!(s, dx.len(), |at| {
                let direct = at.load(dy) * self.inverse_power(s, at.load(denominators));
                at.store(at.load(x).mul_add(at.load(dx), direct), dx);
            }));
        });
    }

    #[inline(always)]
    fn inverse_power<S: Simd>(&self, s: S, base: S::F32) -> S::F32 {
        match self.power {
            0.0 => s.splat(1.0),
            0.5 => s.splat(1.0) / base.sqrt(),
            0.75 => s.splat(1.0) / (base.sqrt() * base.sqrt().sqrt()),
            power => (ln(s, base) * s.splat(-power)).exp(),
        }
    }

    /// Writes `bias + scale * (sum of a * b in each window)`.
    ///
    /// A neighbouring channel is `inner` elements away in either layout, so one loop serves both.
    fn window_sums(
        &self,
        reach: [usize; 2],
        terms: [&[f32]; 2],
        bias: f32,
        scale: f32,
        to: &mut [f32],
    ) {
        let Channels { count, inner, .. } = self.channels;
        let [back, forward] = reach.map(|reach| reach.min(count.saturating_sub(1)) as isize);
        let slab = count * inner;
        let piece = if inner >= MAX_LANES { inner } else { slab };
        parallel_chunks(to, piece, min_task_rows(4 * piece), |first, to| {
            for (index, to) in (first..).zip(to.chunks_exact_mut(piece)) {
                let start = index * piece;
                let within = (start % slab) as isize;
                to.fill(bias);
                dispatch!(|s| for shift in (-back..=forward).map(|by| by * inner as isize) {
                    let [low, high] = [0, slab as isize]
                        .map(|edge| (edge - within - shift).clamp(0, piece as isize) as usize);
                    if low < high {
                        let from = (start + low).wrapping_add_signed(shift);
                        let [a, b] = terms.map(|all| &all[from..]);
                        let to = &mut to[low..high];
                        for_vectors!(s, to.len(), |at| {
                            let product = at.load(a) * at.load(b);
                            at.store(product.mul_add(s.splat(scale), at.load(to)), to);
                        });
                    }
                });
            }
        });
    }
}
