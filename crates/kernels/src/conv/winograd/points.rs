//! The one-dimensional transforms, for tiles of `N` input pixels and `N - 2` outputs.
//!
//! Four pixels use the points 0, ±1 and ∞. Six use 0, ±1/√2, ±√2 and ∞, whose powers stay closer to
//! one than those of ±1 and ±2, and so round less.
//! Barabasz and others discuss the choice in "Error Analysis and Improving the Accuracy of Winograd
//! Convolution for Deep Neural Networks".

use std::f32::consts::{FRAC_1_SQRT_2 as A, SQRT_2 as B};

use doppio_simd::{Floats, Simd};

/// Evaluates three taps at each point.
#[inline(always)]
pub(super) fn filter<S: Simd, const N: usize>(s: S, [g0, g1, g2]: [S::F32; 3]) -> [S::F32; N] {
    let mut at = [g0; N];
    let pairs: &[(f32, f32)] =
        if N == 4 { &[(1.0, 0.5)] } else { &[(A, -2.0 / 3.0), (B, 1.0 / 6.0)] };
    for (index, &(point, scale)) in pairs.iter().enumerate() {
        let square = (2.0 * point * point).round() / 2.0;
        let even = g2.mul_add(s.splat(square), g0) * s.splat(scale);
        at[2 * index + 1] = g1.mul_add(s.splat(point * scale), even);
        at[2 * index + 2] = g1.mul_add(s.splat(-point * scale), even);
    }
    at[N - 1] = g2;
    at
}

/// Takes pixels to the points.
#[inline(always)]
pub(super) fn input<S: Simd, const N: usize>(s: S, d: [S::F32; N]) -> [S::F32; N] {
    let mut at = d;
    if N == 4 {
        at.copy_from_slice(&[d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]);
    } else {
        let d = d.as_slice();
        let even_a = d[2].mul_add(s.splat(-2.0), d[4]);
        let odd_a = d[1].mul_add(s.splat(-2.0), d[3]);
        let even_b = d[2].mul_add(s.splat(-0.5), d[4]);
        let odd_b = d[1].mul_add(s.splat(-0.5), d[3]);
        at.copy_from_slice(&[
            d[2].mul_add(s.splat(-2.5), d[0] + d[4]),
            odd_a.mul_add(s.splat(A), even_a),
            odd_a.mul_add(s.splat(-A), even_a),
            odd_b.mul_add(s.splat(B), even_b),
            odd_b.mul_add(s.splat(-B), even_b),
            d[3].mul_add(s.splat(-2.5), d[1] + d[5]),
        ]);
    }
    at
}

/// Takes the products at the points to the outputs, of which the first `N - 2` count.
#[inline(always)]
pub(super) fn output<S: Simd, const N: usize>(s: S, m: [S::F32; N]) -> [S::F32; 4] {
    let m = m.as_slice();
    let sum_a = m[1] + m[2];
    let difference_a = m[1] - m[2];
    if N == 4 {
        return [m[0] + sum_a, difference_a + m[3], s.zero(), s.zero()];
    }
    let sum_b = m[3] + m[4];
    let difference_b = m[3] - m[4];
    [
        m[0] + sum_a + sum_b,
        difference_a.mul_add(s.splat(A), difference_b * s.splat(B)),
        sum_a.mul_add(s.splat(0.5), sum_b + sum_b),
        difference_a.mul_add(s.splat(A / 2.0), difference_b.mul_add(s.splat(B * 2.0), m[5])),
    ]
}
