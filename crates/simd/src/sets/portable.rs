//! Vectors as arrays, for processors without a supported instruction set.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use crate::dot::{MultiplyThenAdd, QuadDot};
use crate::vector::sealed::Sealed;
use crate::vector::{Floats, InstructionSet, Ints, Simd};

#[derive(Clone, Copy, Debug)]
pub struct Portable<const N: usize>;

#[derive(Clone, Copy)]
pub struct Lanes<T, const N: usize>([T; N]);

/// Defines methods by what they compute in lane `$i`. Tests build two instances, which
/// compile far sooner if they are not inlined.
macro_rules! lanewise {
    ($(fn $name:ident($($parameters:tt)*) -> $output:ty = |$i:pat_param| $lane:expr;)*) => {$(
        #[cfg_attr(not(feature = "testing"), inline(always))]
        #[cfg_attr(feature = "testing", inline(never))]
        fn $name($($parameters)*) -> $output {
            Lanes(std::array::from_fn(|$i| $lane))
        }
    )*};
}

macro_rules! operators {
    ($element:ty: $($operator:ident $method:ident $scalar:ident),*) => {$(
        impl<const N: usize> $operator for Lanes<$element, N> {
            type Output = Self;
            lanewise! {
                fn $method(self, other: Self) -> Self = |i| self.0[i].$scalar(other.0[i]);
            }
        }
    )*};
}

impl<const N: usize> Sealed for Portable<N> {}

impl<const N: usize> Simd for Portable<N> {
    const SET: InstructionSet = match N {
        4 => InstructionSet::Portable,
        16 => InstructionSet::StandIn,
        _ => panic!("portable vectors have 4 or 16 lanes"),
    };
    type F32 = Lanes<f32, N>;
    type I32 = Lanes<i32, N>;
    type Mask = Lanes<bool, N>;
    type Vnni = MultiplyThenAdd<Self>;
    type QuadDot = Self;

    /// Plain code multiplies pairs faster, so only the stand-in has this, for tests.
    #[inline(always)]
    fn quad_dot(self) -> Option<Self> {
        const { matches!(Self::SET, InstructionSet::StandIn) }.then_some(self)
    }

    #[inline(never)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    lanewise! {
        fn splat(self, value: f32) -> Self::F32 = |_| value;
        fn splat_i32(self, value: i32) -> Self::I32 = |_| value;
        fn load_u8(self, from: &[u8]) -> Self::I32 = |i| from[i].into();
        fn load_bf16(self, from: &[u16]) -> Self::F32 = |i| f32::from_bits(u32::from(from[i]) << 16);
        fn load_i8(self, from: &[i8]) -> Self::I32 = |i| from[i].into();
        fn select(self, mask: Self::Mask, yes: Self::F32, no: Self::F32) -> Self::F32 =
            |i| if mask.0[i] { yes.0[i] } else { no.0[i] };
    }

    #[inline(always)]
    fn all(self, mask: Self::Mask) -> bool {
        mask.0 == [true; N]
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> Self::F32 {
        // SAFETY: the caller vouches for `N` elements, and an array is aligned like one of them.
        Lanes(unsafe { from.cast::<[f32; N]>().read() })
    }
}

operators!(f32: Add add add, Sub sub sub, Mul mul mul, Div div div);
operators!(i32: Add add wrapping_add, Sub sub wrapping_sub, Mul mul wrapping_mul);
operators!(i32: BitAnd bitand bitand, BitOr bitor bitor);

impl<const N: usize> Neg for Lanes<f32, N> {
    type Output = Self;
    lanewise! {
        fn neg(self) -> Self = |i| -self.0[i];
    }
}

impl<const N: usize> Floats<Portable<N>> for Lanes<f32, N> {
    #[inline(always)]
    fn simd(self) -> Portable<N> {
        Portable
    }

    lanewise! {
        fn mul_add(self, factor: Self, addend: Self) -> Self = |i| self.0[i] * factor.0[i] + addend.0[i];
        fn max(self, other: Self) -> Self = |i| if self.0[i] > other.0[i] { self.0[i] } else { other.0[i] };
        fn min(self, other: Self) -> Self = |i| if self.0[i] < other.0[i] { self.0[i] } else { other.0[i] };
        fn sqrt(self) -> Self = |i| self.0[i].sqrt();
        fn round(self) -> Self = |i| self.0[i].round_ties_even();
        fn floor(self) -> Self = |i| self.0[i].floor();
        fn lt(self, other: Self) -> Lanes<bool, N> = |i| self.0[i] < other.0[i];
        fn le(self, other: Self) -> Lanes<bool, N> = |i| self.0[i] <= other.0[i];
        fn eq(self, other: Self) -> Lanes<bool, N> = |i| self.0[i] == other.0[i];
        fn to_i32(self) -> Lanes<i32, N> = |i| self.0[i].round_ties_even() as i32;
        fn splat_in_fours(self, index: usize) -> Self = |i| self.0[i / 4 * 4 + index];
        fn to_bits(self) -> Lanes<i32, N> = |i| self.0[i].to_bits().cast_signed();
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.0.iter().sum()
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for `N` elements, and an array is aligned like one of them.
        unsafe { to.cast::<[f32; N]>().write(self.0) }
    }
}

impl<const N: usize> Ints<Portable<N>> for Lanes<i32, N> {
    lanewise! {
        fn shift_left(self, bits: i32) -> Self = |i| self.0[i] << bits;
        fn shift_right(self, bits: i32) -> Self = |i| self.0[i] >> bits;
        fn larger(self, other: Self) -> Self = |i| self.0[i].max(other.0[i]);
        fn mul_fraction(self, fraction: i32) -> Self =
            |i| ((i64::from(self.0[i]) * i64::from(fraction) + (1 << 30)) >> 31) as i32;
        fn to_f32(self) -> Lanes<f32, N> = |i| self.0[i] as f32;
        fn as_f32_bits(self) -> Lanes<f32, N> = |i| f32::from_bits(self.0[i].cast_unsigned());
        fn dot_pairs(self, other: Self) -> Self = |i| {
            let a = self.0[i];
            let b = other.0[i];
            (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
        };
    }
}

/// It takes the bytes as Arm's instruction does.
impl<const N: usize> QuadDot<Self> for Portable<N> {
    const ORIGIN: i32 = 128;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        Simd::vectorize(self, kernel)
    }

    lanewise! {
        fn add_dot_quads(self, sum: Lanes<i32, N>, a: Lanes<i32, N>, b: Lanes<i32, N>) -> Lanes<i32, N> = |i| {
            let pairs = a.0[i].to_ne_bytes().into_iter().zip(b.0[i].to_ne_bytes());
            sum.0[i].wrapping_add(pairs.map(|(a, b)| (i32::from(a) - Self::ORIGIN) * i32::from(b as i8)).sum())
        };
    }
}
