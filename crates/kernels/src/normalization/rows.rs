//! Layer and RMS normalisation, which finish each row while it is in the first-level cache.

use doppio_simd::{Floats, Simd, dispatch, for_vectors};
use doppio_threads::{min_task_rows, parallel_chunks_of};

/// The normalisation of each row of a matrix, and the scale and bias of each column after it.
#[derive(Clone, Copy, Debug)]
pub struct RowNorm<'a> {
    /// The length of a row, which is not zero.
    pub columns: usize,
    /// Whether the mean is taken off first. An RMS norm leaves it.
    pub centers: bool,
    /// Added to the mean square.
    pub epsilon: f32,
    /// A factor for each column.
    pub scale: Option<&'a [f32]>,
    /// A term for each column.
    pub bias: Option<&'a [f32]>,
}

impl RowNorm<'_> {
    /// Also writes each row's mean and divisor, unless those slices are empty.
    pub fn apply(&self, x: &[f32], y: &mut [f32], [means, deviations]: [&mut [f32]; 2]) {
        let columns = self.columns;
        let outputs = [y, means, deviations];
        parallel_chunks_of(
            outputs,
            [columns, 1, 1],
            min_task_rows(2 * columns),
            |first, outputs| {
                let [y, means, deviations] = outputs;
                let rows =
                    x[first * columns..].chunks_exact(columns).zip(y.chunks_exact_mut(columns));
                dispatch!(|s| for (row, (x, y)) in rows.enumerate() {
                    let statistics = self.apply_to_row(s, x, y);
                    if row < means.len() {
                        [means[row], deviations[row]] = statistics;
                    }
                });
            },
        );
    }

    #[inline(always)]
    fn apply_to_row<S: Simd>(&self, s: S, x: &[f32], y: &mut [f32]) -> [f32; 2] {
        let count = x.len() as f32;
        // Distances from one element keep the sum small, however large the mean is.
        let origin = if x[0].is_finite() { x[0] } else { 0.0 };
        let mean = if self.centers { origin + sum::<S, false>(s, x, origin) / count } else { 0.0 };
        let deviation = (sum::<S, true>(s, x, mean) / count + self.epsilon).sqrt();
        let inverse = s.splat(deviation.recip());
        for_vectors!(s, x.len(), |at| {
            let mut value = (at.load(x) - s.splat(mean)) * inverse;
            if let Some(scale) = self.scale {
                value = value.mul_add(at.load(scale), at.load_optional(self.bias));
            }
            at.store(value, y);
        });
        [mean, deviation]
    }
}

/// The sum of the distances from `origin`, or of their `SQUARES`.
#[inline(always)]
fn sum<S: Simd, const SQUARES: bool>(s: S, x: &[f32], origin: f32) -> f32 {
    /// Separate sums hide the latency of each.
    const SUMS: usize = 4;
    /// The vectors that each of them takes before they join the total, which bounds the rounding error.
    const RUN: usize = 64;
    let mut total = 0.0;
    for run in x.chunks(RUN * SUMS * S::LANES) {
        let mut sums = [s.zero(); SUMS];
        for vectors in run.chunks(SUMS * S::LANES) {
            for (index, sum) in sums.iter_mut().enumerate() {
                if let Some(rest @ [_, ..]) = vectors.get(index * S::LANES..) {
                    let distance = s.load_or(rest, origin) - s.splat(origin);
                    *sum = if SQUARES { distance.mul_add(distance, *sum) } else { distance + *sum };
                }
            }
        }
        total += f64::from(((sums[0] + sums[1]) + (sums[2] + sums[3])).sum());
    }
    total as f32
}

#[cfg(test)]
mod tests {
    use doppio_gemm::testing::{Cases, assert_close, for_each_isa};

    use super::RowNorm;

    #[test]
    fn rows_far_from_zero_are_normalised_at_every_length() {
        let mut cases = Cases::new(1);
        for columns in [1, 5, 16, 70, 5000] {
            for centers in [false, true] {
                let x = Vec::from_iter(cases.values(3 * columns).iter().map(|x| x + 100.0));
                let [scale, bias] = [(); 2].map(|()| cases.values(columns));
                let mut expected = Vec::new();
                for row in x.chunks(columns) {
                    let row = row.iter().map(|&x| f64::from(x));
                    let mean =
                        if centers { row.clone().sum::<f64>() / columns as f64 } else { 0.0 };
                    let square =
                        row.clone().map(|x| (x - mean).powi(2)).sum::<f64>() / columns as f64;
                    let normal = row.map(|x| ((x - mean) / (square + 0.5).sqrt()) as f32);
                    expected.extend(normal.zip(&scale).zip(&bias).map(|((x, a), b)| x * a + b));
                }
                let norm = RowNorm {
                    columns,
                    centers,
                    epsilon: 0.5,
                    scale: Some(&scale),
                    bias: Some(&bias),
                };
                for_each_isa(|| {
                    let mut y = vec![f32::NAN; x.len()];
                    norm.apply(&x, &mut y, [&mut [], &mut []]);
                    assert_close(&y, &expected, 1e-5, (columns, centers));
                });
            }
        }
    }
}
