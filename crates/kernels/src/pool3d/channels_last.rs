//! Any pooling of whole images with channels last, a vector of channels at a time.

use std::ops::Range;

use doppio_simd::{Floats, Simd};

use super::shape::Pool3d;
use crate::conv::volume;
use crate::pool::{Reduction, initial_maximum};

/// The pixels under one window, as offsets into a batch of images.
struct Window<'a> {
    pool: &'a Pool3d,
    image: usize,
    ranges: [Range<usize>; 3],
}

impl Window<'_> {
    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(usize)) {
        let [depth, height, width] = &self.pool.axes;
        for z in self.ranges[0].clone() {
            for y in self.ranges[1].clone() {
                let line = ((self.image * depth.input + z) * height.input + y) * width.input;
                for x in self.ranges[2].clone() {
                    visit((line + x) * self.pool.channels);
                }
            }
        }
    }

    /// What the sum of the window is divided by.
    #[inline(always)]
    fn divisor(&self) -> f32 {
        let [depth, height, width] = &self.pool.axes;
        let [z, y, x] = &self.ranges;
        if self.pool.reduction == (Reduction::Average { count_padding: true }) {
            volume(&[depth.kernel, height.kernel, width.kernel]) as f32
        } else {
            (z.len() * y.len() * x.len()).max(1) as f32
        }
    }
}

/// Calls `visit` with the offset and the window of each pixel in `len` elements of output.
#[inline(always)]
fn for_each_window(pool: &Pool3d, len: usize, mut visit: impl FnMut(usize, &Window)) {
    let [depth, height, width] = &pool.axes;
    for line in 0..len / pool.channels / width.output {
        let slab = line / height.output;
        let y = line % height.output;
        let image = slab / depth.output;
        let z = slab % depth.output;
        for x in 0..width.output {
            let ranges = [depth.window(z), height.window(y), width.window(x)];
            visit((line * width.output + x) * pool.channels, &Window { pool, image, ranges });
        }
    }
}

#[inline(always)]
pub(super) fn forward<S: Simd>(s: S, pool: &Pool3d, x: &[f32], y: &mut [f32]) {
    let is_max = pool.reduction == Reduction::Max;
    for_each_window(
        pool,
        y.len(),
        #[inline(always)]
        |output, window| {
            let is_empty = window.ranges.iter().any(Range::is_empty);
            for (index, y) in y[output..][..pool.channels].chunks_mut(S::LANES).enumerate() {
                let mut total = s.splat(if is_max { initial_maximum(is_empty) } else { 0.0 });
                window.for_each(
                    #[inline(always)]
                    |input| {
                        let value = s.load_partial(&x[input + index * S::LANES..][..y.len()]);
                        total = if is_max { value.maximum(total) } else { value + total };
                    },
                );
                if is_max { total } else { total / s.splat(window.divisor()) }.store_partial(y);
            }
        },
    );
}

#[inline(always)]
pub(super) fn backward<S: Simd>(s: S, pool: &Pool3d, [x, y, dy]: [&[f32]; 3], dx: &mut [f32]) {
    let is_max = pool.reduction == Reduction::Max;
    dx.fill(0.0);
    for_each_window(
        pool,
        dy.len(),
        #[inline(always)]
        |output, window| {
            for (index, dy) in dy[output..][..pool.channels].chunks(S::LANES).enumerate() {
                let channel = index * S::LANES;
                let count = dy.len();
                let dy = s.load_partial(dy);
                let largest = s.load_partial(&y[output + channel..]);
                let share = if is_max { dy } else { dy / s.splat(window.divisor()) };
                window.for_each(
                    #[inline(always)]
                    |input| {
                        let mut share = share;
                        if is_max {
                            let ties = s.load_partial(&x[input + channel..]).eq(largest);
                            share = s.select(ties, share, s.zero());
                        }
                        let dx = &mut dx[input + channel..][..count];
                        (s.load_partial(dx) + share).store_partial(dx);
                    },
                );
            }
        },
    );
}
