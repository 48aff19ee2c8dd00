use doppio_gemm::testing::{Cases, for_each_isa};
use doppio_simd::instruction_set;

use super::Operand::{Output, Scalar, Slice};
use super::*;

type Kernel = fn(&[Operand; 1], &mut [f32]);
type Exact = fn(f64) -> f64;

/// Floats of every exponent and sign, more of them near 1, and the special ones.
fn samples() -> Vec<f32> {
    let special =
        [0.0, -0.0, 1.0, -1.0, f32::MAX, f32::MIN, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let near_one = (-12_000..12_000).map(|step| step as f32 / 997.0);
    (0..=u32::MAX).step_by(200_003).map(f32::from_bits).chain(near_one).chain(special).collect()
}

#[test]
fn elementary_functions_are_accurate_over_the_whole_range() {
    let elu: Kernel = |x, y| selu(x, y, 1.0, 1.0);
    // The last number is the relative error allowed, in units of `f32::EPSILON`.
    let functions: [(&str, Kernel, Exact, f64); 9] = [
        ("exp", exp, f64::exp, 2.0),
        ("ln", ln, f64::ln, 2.0),
        ("ln_1p", ln_1p, f64::ln_1p, 2.0),
        ("elu", elu, |x| if x < 0.0 { x.exp_m1() } else { x }, 2.0),
        ("tanh", tanh, f64::tanh, 3.0),
        ("sigmoid", sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 3.0),
        ("erf", erf, libm::erf, 3.0),
        ("softplus", softplus, |x| if x > 40.0 { x } else { x.exp().ln_1p() }, 3.0),
        // Far to the left, rounding x² alone costs this much.
        ("gelu", gelu, |x| x / 2.0 * libm::erfc(-x / std::f64::consts::SQRT_2), 64.0),
    ];
    let x = samples();
    for_each_isa(|| {
        for (name, kernel, exact, allowed) in functions {
            let mut y = vec![0.0; x.len()];
            kernel(&[Slice(&x)], &mut y);
            for (&x, found) in x.iter().zip(y) {
                let expected = exact(x.into());
                let tolerance = (allowed * f64::from(f32::EPSILON) * expected.abs())
                    .max(f32::MIN_POSITIVE.into());
                let close =
                    expected.is_finite() && (f64::from(found) - expected).abs() <= tolerance;
                assert!(
                    close || found == expected as f32 || (found.is_nan() && expected.is_nan()),
                    "{name}({x:e}) is {found:e}, not {expected:e}, on {}",
                    instruction_set()
                );
            }
        }
    });
}

#[test]
fn nan_survives_limits_and_choices() {
    let kernels: [Kernel; 6] = [
        |x, y| clip(x, y, 0.0, 1.0),
        |x, y| hard_sigmoid(x, y, 0.2, 0.5),
        |&[x], y| max(&[x, Scalar(1.0)], y),
        |&[x], y| max(&[Scalar(1.0), x], y),
        |&[x], y| min(&[x, Scalar(1.0)], y),
        |&[x], y| min(&[Scalar(1.0), x], y),
    ];
    for_each_isa(|| {
        for kernel in kernels {
            let mut y = [f32::NAN];
            kernel(&[Output], &mut y);
            assert!(y[0].is_nan(), "{}", instruction_set());
        }
    });
}

#[test]
fn every_kind_of_operand_works_at_every_length() {
    let mut cases = Cases::new(1);
    for_each_isa(|| {
        for len in 0..40 {
            let values = cases.values(len);
            let old = cases.values(len + 1);
            let kinds = [Slice(&values), Scalar(0.5), Output];
            for (a, b) in kinds.into_iter().flat_map(|a| kinds.map(|b| (a, b))) {
                let mut y = old.clone();
                sub(&[a, b], &mut y[..len]);
                let expected =
                    (0..len).map(|i| a.at(i, old[i]) - b.at(i, old[i])).chain([old[len]]);
                assert_eq!(y, Vec::from_iter(expected), "{a:?} - {b:?}");
            }
        }
    });
}
