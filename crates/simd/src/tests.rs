use half::f16;

use crate::{Floats, Ints, Isa, MultiplyThenAdd, PairDot, QuadDot, Simd, outlined, with_simd};

type Lane<'a> = &'a dyn Fn(usize) -> f32;

#[inline(always)]
fn check_operations<S: Simd>(s: S) {
    let x: [f32; 16] = std::array::from_fn(|i| i as f32 * 1.25 - 2.5);
    let y: [f32; 16] = std::array::from_fn(|i| 2.0 - i as f32);
    let bytes: [u8; 16] = std::array::from_fn(|i| (i * 85) as u8);
    let a = s.load(&x);
    let b = s.load(&y);
    let int = s.load_u8(&bytes);
    let pairs = s.splat_i32(3 << 16 | 0xFFFE);
    let cases: [(&str, S::F32, Lane); _] = [
        ("arithmetic", (a + b) * -a / s.splat(2.0) - b, &|i| (x[i] + y[i]) * -x[i] / 2.0 - y[i]),
        ("mul_add", a.mul_add(b, a), &|i| x[i] * y[i] + x[i]),
        ("max", a.max(b), &|i| x[i].max(y[i])),
        ("min", a.min(b), &|i| x[i].min(y[i])),
        ("max of NaN", s.splat(f32::NAN).max(b), &|i| y[i]),
        ("sqrt", a.abs().sqrt(), &|i| x[i].abs().sqrt()),
        ("round", a.round(), &|i| x[i].round_ties_even()),
        ("floor", a.floor(), &|i| x[i].floor()),
        ("to_i32", a.to_i32().to_f32(), &|i| x[i].round_ties_even()),
        ("lt", s.select(a.lt(b), a, b + b), &|i| if x[i] < y[i] { x[i] } else { 2.0 * y[i] }),
        ("le", s.select(a.le(b), s.splat(9.0), b), &|i| if x[i] <= y[i] { 9.0 } else { y[i] }),
        ("eq", s.select(a.eq(b), s.splat(9.0), b), &|i| if x[i] == y[i] { 9.0 } else { y[i] }),
        ("u8", (int * int - int).to_f32(), &|i| f32::from(bytes[i]) * (f32::from(bytes[i]) - 1.0)),
        ("i8", s.load_i8(bytemuck::cast_slice(&bytes)).to_f32(), &|i| (bytes[i] as i8).into()),
        ("f16", s.load_f16(&x.map(f16::from_f32)), &|i| x[i]),
        ("pairs", (int.shift_left(16) | int).dot_pairs(pairs).to_f32(), &|i| bytes[i].into()),
        ("fours", a.splat_in_fours(2), &|i| x[i / 4 * 4 + 2]),
        ("load_or", s.load_or(&x[..3], 7.0), &|i| if i < 3 { x[i] } else { 7.0 }),
    ];
    for (name, found, expected) in cases {
        let expected: Vec<f32> = (0..S::LANES).map(expected).collect();
        assert_eq!(found.to_array()[..S::LANES], expected, "{name}");
    }
    assert_eq!(a.sum(), x[..S::LANES].iter().sum::<f32>());
    assert!(s.all(a.eq(a)) && !s.all(a.lt(s.splat(x[S::LANES - 1]))));
    assert_eq!(
        s.sum_each([a, b, a * a, a * b]).to_array()[..4],
        [a, b, a * a, a * b].map(Floats::sum)
    );
    assert_eq!(a.max_lane(), x[S::LANES - 1]);
    for count in 0..=S::LANES {
        let mut stored = [-9.0; 16];
        s.load_partial(&x[..count]).store_partial(&mut stored[..count]);
        assert_eq!(stored, std::array::from_fn(|i| if i < count { x[i] } else { -9.0 }));
    }
}

#[test]
fn operations_match_scalar_arithmetic() {
    for isa in Isa::available() {
        with_simd!(isa, |s| outlined!(s, check_operations(s)));
    }
}

fn check_pair_dot<S: Simd>(s: S, dot: impl PairDot<S>) {
    let pair = |low: i16, high: i16| s.splat_i32(bytemuck::cast([low, high]));
    let sum = dot.add_dot_pairs(s.splat_i32(5), pair(-255, 7), pair(255, -3));
    assert_eq!(sum.to_f32().sum(), -65_041.0 * S::LANES as f32);
}

#[test]
fn every_pair_dot_adds_two_signed_products() {
    for isa in Isa::available() {
        with_simd!(isa, |s| {
            check_pair_dot(s, MultiplyThenAdd(s));
            if let Some(vnni) = s.vnni() {
                check_pair_dot(s, vnni);
            }
        });
    }
}

fn check_quad_dot<S: Simd, D: QuadDot<S>>(s: S, dot: D) {
    let unsigned = s.splat_i32(bytemuck::cast([255u8, 255, 0, 3]));
    let signed = s.splat_i32(bytemuck::cast([-128i8, -128, 127, 5]));
    let sum = dot.add_dot_quads(s.splat_i32(7), unsigned, signed);
    assert_eq!(sum.to_f32().sum(), (-65_258 + 124 * D::ORIGIN) as f32 * S::LANES as f32);
}

#[test]
fn no_quad_dot_saturates() {
    for isa in Isa::available() {
        with_simd!(isa, |s| s.quad_dot().into_iter().for_each(|dot| check_quad_dot(s, dot)));
    }
}

#[test]
fn maximum_keeps_nan_from_either_side() {
    for isa in Isa::available() {
        let maximum =
            |a: f32, b: f32| with_simd!(isa, |s| s.splat(a).maximum(s.splat(b)).to_array()[0]);
        assert!(maximum(f32::NAN, 1.0).is_nan() && maximum(1.0, f32::NAN).is_nan(), "{isa:?}");
        assert_eq!([maximum(f32::NEG_INFINITY, -2.0), maximum(3.0, -2.0)], [-2.0, 3.0], "{isa:?}");
    }
}

#[test]
fn exp_is_accurate_over_the_whole_range() {
    for isa in Isa::available() {
        let exp = |x: f32| with_simd!(isa, |s| outlined!(s, s.splat(x).exp().to_array()[0]));
        for x in (-110_000..95_000).step_by(7).map(|step| step as f32 / 1000.0) {
            let expected = f64::from(x).exp() as f32;
            assert!(exp(x).to_bits().abs_diff(expected.to_bits()) <= 2, "exp({x}) = {}", exp(x));
        }
        assert_eq!([f32::NEG_INFINITY, 0.0, f32::INFINITY].map(exp), [0.0, 1.0, f32::INFINITY]);
        assert!(exp(f32::NAN).is_nan());
    }
}
