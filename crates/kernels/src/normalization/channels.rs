//! The two loops behind every normalisation: sums by channel, and a linear map by channel.

use doppio_simd::{Floats, Simd, dispatch, for_vectors};
use doppio_threads::{min_task_rows, parallel_chunks, parallel_chunks_of, with_scratch};

/// Terms that one lane adds up in single precision before the total takes them over in double.
const RUN: usize = 256;

/// An array seen as `[outer, count, inner]`. In NHWC the pixels are outer, and `inner` is one.
#[derive(Clone, Copy, Debug)]
pub struct Channels {
    /// The product of the dimensions before the channels.
    pub outer: usize,
    /// The number of channels.
    pub count: usize,
    /// The product of the dimensions after the channels.
    pub inner: usize,
}

/// An array, less a value for each channel.
#[derive(Clone, Copy, Debug)]
pub struct Centred<'a> {
    /// The array.
    pub values: &'a [f32],
    /// What is subtracted; zero if absent.
    pub centres: Option<&'a [f32]>,
}

impl<'a> From<&'a [f32]> for Centred<'a> {
    fn from(values: &'a [f32]) -> Self {
        Self { values, centres: None }
    }
}

/// An array times a factor for each channel.
type Scaled<'a> = (&'a [f32], &'a [f32]);

impl Channels {
    /// The number of elements.
    pub fn elements(self) -> usize {
        self.outer * self.count * self.inner
    }

    /// Writes each channel's sum of `a`, and its sum of `a * b`.
    pub fn sums(self, a: Centred, b: Centred, sums: &mut [f32], products: &mut [f32]) {
        assert!(sums.len() == self.count && products.len() == self.count, "wrong number of sums");
        if self.elements() == 0 {
            sums.fill(0.0);
            products.fill(0.0);
        } else if self.inner == 1 {
            self.column_sums(a, b, sums, products);
        } else {
            let min_channels = min_task_rows(self.outer * self.inner);
            parallel_chunks_of(
                [sums, products],
                [1; 2],
                min_channels,
                |first, [sums, products]| {
                    for (channel, (sum, product)) in (first..).zip(sums.iter_mut().zip(products)) {
                        [*sum, *product] = dispatch!(|s| self.plane_sums(s, channel, a, b));
                    }
                },
            );
        }
    }

    #[inline(always)]
    fn plane_sums<S: Simd>(self, s: S, channel: usize, a: Centred, b: Centred) -> [f32; 2] {
        let [centre_a, centre_b] = [a, b].map(|x| x.centres.map_or(0.0, |all| all[channel]));
        let mut totals = [0.0f64; 2];
        for plane in (channel..self.outer * self.count).step_by(self.count) {
            let [a, b] = [a, b].map(|x| &x.values[plane * self.inner..][..self.inner]);
            for (a, b) in a.chunks(RUN * S::LANES).zip(b.chunks(RUN * S::LANES)) {
                let mut sum = s.zero();
                let mut product = s.zero();
                for_vectors!(s, a.len(), |at| {
                    let a = at.load_or(a, centre_a) - s.splat(centre_a);
                    sum = sum + a;
                    product = product + a * (at.load_or(b, centre_b) - s.splat(centre_b));
                });
                totals[0] += f64::from(sum.sum());
                totals[1] += f64::from(product.sum());
            }
        }
        totals.map(|total| total as f32)
    }

    /// The blocks of rows are fixed, so the result does not depend on the number of threads.
    fn column_sums(self, a: Centred, b: Centred, sums: &mut [f32], products: &mut [f32]) {
        let count = self.count;
        with_scratch(self.outer.div_ceil(RUN) * 2 * count, |blocks: &mut [f32]| {
            parallel_chunks(blocks, 2 * count, min_task_rows(RUN * count), |first, blocks| {
                blocks.fill(0.0);
                for (block, totals) in (first..).zip(blocks.chunks_exact_mut(2 * count)) {
                    dispatch!(|s| for row in block * RUN..self.outer.min((block + 1) * RUN) {
                        add_row(s, row, a, b, totals);
                    });
                }
            });
            for (column, total) in sums.iter_mut().chain(products).enumerate() {
                let parts = blocks[column..].iter().step_by(2 * count);
                *total = parts.map(|&part| f64::from(part)).sum::<f64>() as f32;
            }
        });
    }

    /// Writes `x * scale + shift` to `y`, with a scale and a shift for each channel. Without `x`,
    /// `y` is its own input.
    pub fn affine(self, x: Option<&[f32]>, scale: &[f32], shift: Option<&[f32]>, y: &mut [f32]) {
        self.combine(x, scale, shift, None, y);
    }

    /// [`Self::affine`], plus another scaled array.
    pub fn combine(
        self,
        x: Option<&[f32]>,
        scale: &[f32],
        shift: Option<&[f32]>,
        other: Option<Scaled>,
        y: &mut [f32],
    ) {
        assert_eq!(y.len(), self.elements(), "wrong length for the result");
        let len = if self.inner == 1 { self.count } else { self.inner };
        parallel_chunks(y, len, min_task_rows(len), |first, y| {
            dispatch!(|s| for (row, y) in (first..).zip(y.chunks_exact_mut(len)) {
                let x = x.map(|x| &x[row * len..][..len]);
                let other = other.map(|(values, scale)| (&values[row * len..][..len], scale));
                if self.inner == 1 {
                    combine_across(s, x, scale, shift, other, y);
                } else {
                    combine_within(s, row % self.count, x, scale, shift, other, y);
                }
            });
        });
    }
}

#[inline(always)]
fn add_row<S: Simd>(s: S, row: usize, a: Centred, b: Centred, totals: &mut [f32]) {
    let count = totals.len() / 2;
    let (sums, products) = totals.split_at_mut(count);
    let [a_row, b_row] = [a, b].map(|x| &x.values[row * count..][..count]);
    for_vectors!(s, count, |at| {
        let a = at.load(a_row) - at.load_optional(a.centres);
        let b = at.load(b_row) - at.load_optional(b.centres);
        at.store(at.load(sums) + a, sums);
        at.store(a.mul_add(b, at.load(products)), products);
    });
}

/// A row that has one element of each channel.
#[inline(always)]
fn combine_across<S: Simd>(
    s: S,
    x: Option<&[f32]>,
    scale: &[f32],
    shift: Option<&[f32]>,
    other: Option<Scaled>,
    y: &mut [f32],
) {
    for_vectors!(s, y.len(), |at| {
        let mut addend = at.load_optional(shift);
        if let Some((values, scale)) = other {
            addend = at.load(values).mul_add(at.load(scale), addend);
        }
        at.store(at.load(x.unwrap_or(y)).mul_add(at.load(scale), addend), y);
    });
}

/// A row that lies in one channel.
#[inline(always)]
fn combine_within<S: Simd>(
    s: S,
    channel: usize,
    x: Option<&[f32]>,
    scale: &[f32],
    shift: Option<&[f32]>,
    other: Option<Scaled>,
    y: &mut [f32],
) {
    let scale = scale[channel];
    let shift = shift.map_or(0.0, |shift| shift[channel]);
    let other = other.map(|(values, scale)| (values, scale[channel]));
    for_vectors!(s, y.len(), |at| {
        let mut addend = s.splat(shift);
        if let Some((values, scale)) = other {
            addend = at.load(values).mul_add(s.splat(scale), addend);
        }
        at.store(at.load(x.unwrap_or(y)).mul_add(s.splat(scale), addend), y);
    });
}
