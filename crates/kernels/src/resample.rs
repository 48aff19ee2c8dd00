//! Weighted sums of pixels whose channels lie together.

use doppio_simd::{Floats, Simd, dispatch, for_vectors};

/// One pixel's share of a sum.
#[derive(Clone, Copy, Debug)]
pub struct Tap {
    /// The pixel's index in its image.
    pub pixel: usize,
    /// The factor on each of its channels.
    pub weight: f32,
}

/// Sets `y` to the sum of the taps, in an image that has `y.len()` channels.
pub fn blend(image: &[f32], taps: &[Tap], y: &mut [f32]) {
    dispatch!(|s| blend_with(s, image, taps, y));
}

#[inline(always)]
fn blend_with<S: Simd>(s: S, image: &[f32], taps: &[Tap], y: &mut [f32]) {
    const VECTORS: usize = 4;
    let channels = y.len();
    let block = VECTORS * S::LANES;
    let whole = channels - channels % block;
    for start in (0..whole).step_by(block) {
        let mut sums = [s.zero(); VECTORS];
        for tap in taps {
            let x = &image[tap.pixel * channels + start..][..block];
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = s.load(&x[index * S::LANES..]).mul_add(s.splat(tap.weight), *sum);
            }
        }
        for (index, sum) in sums.into_iter().enumerate() {
            sum.store(&mut y[start + index * S::LANES..]);
        }
    }
    for_vectors!(s, channels - whole, |at| {
        let mut sum = s.zero();
        for tap in taps {
            sum = at.load(&image[tap.pixel * channels + whole..]).mul_add(s.splat(tap.weight), sum);
        }
        at.store(sum, &mut y[whole..]);
    });
}

#[cfg(test)]
mod tests {
    use doppio_gemm::testing::{Cases, assert_close, for_each_isa};

    use super::{Tap, blend};

    #[test]
    fn every_channel_is_blended() {
        let taps = [Tap { pixel: 2, weight: 0.25 }, Tap { pixel: 0, weight: -2.0 }];
        for_each_isa(|| {
            for channels in [0, 1, 19, 64, 85] {
                let x = Cases::new(1).values(3 * channels);
                let mut y = vec![9.0; channels];
                blend(&x, &taps, &mut y);
                let expected = (0..channels).map(|c| 0.25 * x[2 * channels + c] - 2.0 * x[c]);
                assert_close(&y, &Vec::from_iter(expected), 1e-6, channels);
            }
        });
    }
}
