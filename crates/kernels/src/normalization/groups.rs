//! Normalising to zero mean and unit variance. Batch, instance, group and layer normalisation
//! differ only in what they call a group.
//!
//! The variance takes one pass, by the shifted-data method: the sums are of the differences from a
//! typical element, so that a large mean does not cancel them.

use doppio_threads::with_scratches;

use super::channels::{Centred, Channels};

/// Runs of neighbouring channels that share their statistics.
#[derive(Clone, Copy, Debug)]
pub struct Groups {
    /// The array.
    pub channels: Channels,
    /// Channels in a group: at least one, and a divisor of their count.
    pub size: usize,
}

/// One value of each kind for each group.
#[derive(Clone, Copy, Debug)]
pub struct Statistics<'a> {
    /// The means.
    pub mean: &'a [f32],
    /// The reciprocals of the standard deviations.
    pub inverse_deviation: &'a [f32],
}

impl Groups {
    /// Each channel on its own.
    pub fn single(channels: Channels) -> Self {
        Self { channels, size: 1 }
    }

    fn per_element(self) -> f32 {
        ((self.channels.outer * self.size * self.channels.inner).max(1) as f32).recip()
    }

    /// Writes each group's mean and biased variance, which are zero if it is empty.
    pub fn moments(self, x: &[f32], mean: &mut [f32], variance: &mut [f32]) {
        let Channels { outer, count, inner } = self.channels;
        with_scratches(count, |[centres, sums, squares]| {
            // Measuring from a typical element keeps a large mean from swamping the variance.
            for (group, centres) in centres.chunks_exact_mut(self.size).enumerate() {
                let middle = (outer / 2 * count + group * self.size) * inner + inner / 2;
                centres.fill(x.get(middle).copied().unwrap_or(0.0));
            }
            let x = Centred { values: x, centres: Some(centres) };
            self.channels.sums(x, x, sums, squares);
            for (group, (mean, variance)) in mean.iter_mut().zip(variance).enumerate() {
                let first = group * self.size;
                let [offset, square] = [&sums, &squares]
                    .map(|all| all[first..][..self.size].iter().sum::<f32>() * self.per_element());
                *mean = centres[first] + offset;
                *variance = (square - offset * offset).clamp(0.0, f32::INFINITY);
            }
        });
    }

    /// Writes the normalised `x` to `y`, with each channel's `[scale, bias]` applied if given.
    /// Without `x`, `y` is its own input.
    pub fn normalize(
        self,
        x: Option<&[f32]>,
        statistics: Statistics,
        affine: Option<[&[f32]; 2]>,
        y: &mut [f32],
    ) {
        with_scratches(self.channels.count, |[factors, shifts]| {
            for (channel, (factor, shift)) in factors.iter_mut().zip(&mut *shifts).enumerate() {
                let group = channel / self.size;
                let [scale, bias] = affine.map_or([1.0, 0.0], |all| all.map(|all| all[channel]));
                *factor = scale * statistics.inverse_deviation[group];
                *shift = bias - *factor * statistics.mean[group];
            }
            self.channels.affine(x, factors, Some(shifts), y);
        });
    }

    /// Writes the gradients of the scale and the bias of [`Self::normalize`].
    pub fn parameter_gradients(
        self,
        [x, dy]: [&[f32]; 2],
        statistics: Statistics,
        [dscale, dbias]: [&mut [f32]; 2],
    ) {
        with_scratches(self.channels.count, |[centres]| {
            for (centres, &mean) in centres.chunks_exact_mut(self.size).zip(statistics.mean) {
                centres.fill(mean);
            }
            let x = Centred { values: x, centres: Some(centres) };
            self.channels.sums(dy.into(), x, dbias, dscale);
        });
        for (channel, dscale) in dscale.iter_mut().enumerate() {
            *dscale *= statistics.inverse_deviation[channel / self.size];
        }
    }

    /// Writes the gradient of `x`, where the statistics are its own, given what
    /// [`Self::parameter_gradients`] wrote.
    pub fn input_gradient(
        self,
        [x, dy]: [&[f32]; 2],
        statistics: Statistics,
        scale: Option<&[f32]>,
        parameter_gradients: [&[f32]; 2],
        dx: &mut [f32],
    ) {
        let scale = |channel: usize| scale.map_or(1.0, |scale| scale[channel]);
        with_scratches(self.channels.count, |[of_dy, of_x, shifts]| {
            for (group, &inverse) in statistics.inverse_deviation.iter().enumerate() {
                let members = group * self.size..(group + 1) * self.size;
                let [through_variance, through_mean] = parameter_gradients.map(|gradient| {
                    let sum: f32 = members.clone().map(|at| scale(at) * gradient[at]).sum();
                    sum * inverse * self.per_element()
                });
                for channel in members {
                    of_dy[channel] = scale(channel) * inverse;
                    of_x[channel] = -through_variance * inverse;
                    shifts[channel] = -of_x[channel] * statistics.mean[group] - through_mean;
                }
            }
            self.channels.combine(Some(dy), of_dy, Some(shifts), Some((x, of_x)), dx);
        });
    }
}
