//! Softmax over the rows of a matrix.
//!
//! A row takes three passes: for its maximum, for the exponentials of its distances from that, which
//! cannot overflow, and to divide by their sum.

use doppio_simd::{Floats, Simd, dispatch, for_vectors};
use doppio_threads::{min_task_rows, parallel_chunks};

/// An exponential costs about as much as this many light operations.
const EXP_COST: usize = 8;

/// Writes the softmax of each row of `x` to `y`; without `x`, that of `y` itself.
pub fn softmax(x: Option<&[f32]>, y: &mut [f32], columns: usize) {
    parallel_chunks(y, columns, min_task_rows(columns.saturating_mul(EXP_COST)), |first, y| {
        dispatch!(|s| for (row, y) in (first..).zip(y.chunks_exact_mut(columns)) {
            softmax_row(s, x.map(|x| &x[row * columns..][..columns]), y);
        });
    });
}

#[inline(always)]
fn softmax_row<S: Simd>(s: S, x: Option<&[f32]>, y: &mut [f32]) {
    const LOWEST: f32 = f32::NEG_INFINITY;
    let mut largest = s.splat(LOWEST);
    for_vectors!(s, y.len(), |at| largest = at.load_or(x.unwrap_or(y), LOWEST).max(largest));
    let largest = s.splat(largest.max_lane());
    let mut sum = s.zero();
    for_vectors!(s, y.len(), |at| {
        let power = (at.load_or(x.unwrap_or(y), LOWEST) - largest).exp();
        sum = sum + power;
        at.store(power, y);
    });
    let scale = s.splat(sum.sum().recip());
    for_vectors!(s, y.len(), |at| at.store(at.load(y) * scale, y));
}

/// The gradient of [`softmax`]'s input, from its result and that result's gradient.
pub fn softmax_gradient(y: &[f32], dy: &[f32], dx: &mut [f32], columns: usize) {
    parallel_chunks(dx, columns, min_task_rows(columns), |first, dx| {
        for (row, dx) in (first..).zip(dx.chunks_exact_mut(columns)) {
            let [y, dy] = [y, dy].map(|all| &all[row * columns..][..columns]);
            let mean = crate::distance::dot(y, dy);
            dispatch!(|s| for_vectors!(s, columns, |at| {
                at.store(at.load(y) * (at.load(dy) - s.splat(mean)), dx);
            }));
        }
    });
}

#[cfg(test)]
mod tests {
    use doppio_gemm::testing::{Cases, assert_close, for_each_isa};

    use super::*;

    #[test]
    fn large_and_masked_logits_give_probabilities() {
        let mut cases = Cases::new(1);
        for_each_isa(|| {
            for columns in [2, 7, 16, 37] {
                let mut x: Vec<_> = cases.values(columns).iter().map(|x| x - 500.0).collect();
                x[0] = f32::NEG_INFINITY;
                let sum: f32 = x.iter().map(|x| (x + 500.0).exp()).sum();
                let expected: Vec<_> = x.iter().map(|x| (x + 500.0).exp() / sum).collect();
                softmax(None, &mut x, columns);
                assert_close(&x, &expected, 1e-6, columns);
            }
        });
    }
}
