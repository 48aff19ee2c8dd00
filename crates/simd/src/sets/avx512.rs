//! AVX-512 F, BW, DQ and VL: 32 registers of 16 lanes.

use std::arch::x86_64::*;

use half::f16;

use super::avx2::Avx2;
use super::macros::{intrinsics, operators};
use crate::dot::{PairDot, QuadDot};
use crate::features::Features;
use crate::vector::sealed::Sealed;
use crate::vector::{Floats, InstructionSet, Ints, Simd};

#[derive(Clone, Copy, Debug)]
pub struct Avx512(Avx2);

#[derive(Clone, Copy)]
pub struct F32(__m512);

#[derive(Clone, Copy)]
pub struct I32(__m512i);

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
const DOWN: i32 = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;

impl Avx512 {
    /// # Safety
    /// The processor must have [`Features::AVX512`].
    #[inline(always)]
    pub(crate) unsafe fn assume() -> Self {
        // SAFETY: that includes AVX2.
        Self(unsafe { Avx2::assume() })
    }
}

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1_u32 << count) - 1) as __mmask16
}

impl Sealed for Avx512 {}

impl Simd for Avx512 {
    const SET: InstructionSet = InstructionSet::Avx512;
    type F32 = F32;
    type I32 = I32;
    type Mask = __mmask16;
    type Vnni = Vnni;
    type QuadDot = Vnni;

    #[inline(always)]
    fn quad_dot(self) -> Option<Vnni> {
        self.vnni()
    }

    #[inline(always)]
    fn vnni(self) -> Option<Vnni> {
        Features::current().contains(Features::AVX512_VNNI).then_some(Vnni(()))
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,bmi1,avx512f,avx512bw,avx512dq,avx512vl")]
        fn avx512<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { avx512(kernel) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32 = F32(_mm512_set1_ps(value));
        fn splat_i32(self, value: i32) -> I32 = I32(_mm512_set1_epi32(value));
        fn load_u8(self, from: &[u8]) -> I32 = I32(_mm512_cvtepu8_epi32(_mm_loadu_si128(from[..16].as_ptr().cast())));
        fn load_i8(self, from: &[i8]) -> I32 = I32(_mm512_cvtepi8_epi32(_mm_loadu_si128(from[..16].as_ptr().cast())));
        fn load_bf16(self, from: &[u16]) -> F32 = F32(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from[..16].as_ptr().cast())))));
        fn load_f16(self, from: &[f16]) -> F32 = F32(_mm512_cvtph_ps(_mm256_loadu_si256(from[..16].as_ptr().cast())));
        fn narrow(self, v: [I32; 2]) -> [u8; 32] = bytemuck::cast([_mm512_cvtusepi32_epi8(v[0].0), _mm512_cvtusepi32_epi8(v[1].0)]);
        fn sum_each(self, v: [F32; 4]) -> F32 = {
            let [a, b, c, d] = [v[0].0, v[1].0, v[2].0, v[3].0];
            let ab = _mm512_add_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
            let cd = _mm512_add_ps(_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
            let quarters = _mm512_add_ps(_mm512_shuffle_ps::<0x44>(ab, cd), _mm512_shuffle_ps::<0xEE>(ab, cd));
            let halves = _mm256_add_ps(_mm512_castps512_ps256(quarters), _mm512_extractf32x8_ps::<1>(quarters));
            F32(_mm512_zextps128_ps512(_mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves))))
        };
        fn select(self, mask: __mmask16, yes: F32, no: F32) -> F32 = F32(_mm512_mask_blend_ps(mask, no.0, yes.0));
    }

    #[inline(always)]
    fn mask_bits(self, mask: __mmask16) -> u32 {
        mask.into()
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32 {
        // SAFETY: the caller vouches for the memory, and `self` for the instruction.
        F32(unsafe { _mm512_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn read_partial(self, from: *const f32, count: usize) -> F32 {
        // SAFETY: as in `read`; masked lanes are not accessed.
        F32(unsafe { _mm512_maskz_loadu_ps(first_lanes(count), from) })
    }

    #[inline(always)]
    unsafe fn transpose8(
        self,
        from: *const f32,
        from_stride: usize,
        to: *mut f32,
        to_stride: usize,
    ) {
        // SAFETY: the contract is the same.
        unsafe { self.0.transpose8(from, from_stride, to, to_stride) }
    }
}

operators!(F32: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);
operators!(I32: Add add _mm512_add_epi32, Sub sub _mm512_sub_epi32, Mul mul _mm512_mullo_epi32);
operators!(I32: BitAnd bitand _mm512_and_si512, BitOr bitor _mm512_or_si512);

impl std::ops::Neg for F32 {
    type Output = Self;
    intrinsics! {
        fn neg(self) -> Self = Self(_mm512_xor_ps(self.0, _mm512_set1_ps(-0.0)));
    }
}

impl Floats<Avx512> for F32 {
    intrinsics! {
        fn simd(self) -> Avx512 = Avx512(Avx2::assume());
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_ps(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn round(self) -> Self = Self(_mm512_roundscale_ps::<NEAREST>(self.0));
        fn floor(self) -> Self = Self(_mm512_roundscale_ps::<DOWN>(self.0));
        fn lt(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn le(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn eq(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn sum(self) -> f32 = _mm512_reduce_add_ps(self.0);
        fn to_i32(self) -> I32 = I32(_mm512_cvtps_epi32(self.0));
        fn splat_in_fours(self, index: usize) -> Self = Self(match index {
            0 => _mm512_permute_ps::<0x00>(self.0),
            1 => _mm512_permute_ps::<0x55>(self.0),
            2 => _mm512_permute_ps::<0xAA>(self.0),
            _ => _mm512_permute_ps::<0xFF>(self.0),
        });
        fn to_bits(self) -> I32 = I32(_mm512_castps_si512(self.0));
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory, and `self` for the instruction.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn write_partial(self, to: *mut f32, count: usize) {
        // SAFETY: as in `write`; masked lanes are not accessed.
        unsafe { _mm512_mask_storeu_ps(to, first_lanes(count), self.0) }
    }
}

impl Ints<Avx512> for I32 {
    intrinsics! {
        fn shift_left(self, bits: i32) -> Self = Self(_mm512_sll_epi32(self.0, _mm_cvtsi32_si128(bits)));
        fn shift_right(self, bits: i32) -> Self = Self(_mm512_sra_epi32(self.0, _mm_cvtsi32_si128(bits)));
        fn dot_pairs(self, other: Self) -> Self = Self(_mm512_madd_epi16(self.0, other.0));
        fn larger(self, other: Self) -> Self = Self(_mm512_max_epi32(self.0, other.0));
        fn mul_fraction(self, fraction: i32) -> Self = {
            let fraction = _mm512_set1_epi32(fraction);
            let half = _mm512_set1_epi64(1 << 30);
            let even = _mm512_add_epi64(_mm512_mul_epi32(self.0, fraction), half);
            let odd = _mm512_add_epi64(_mm512_mul_epi32(_mm512_srli_epi64::<32>(self.0), fraction), half);
            Self(_mm512_mask_blend_epi32(0xAAAA, _mm512_srli_epi64::<31>(even), _mm512_add_epi64(odd, odd)))
        };
        fn to_f32(self) -> F32 = F32(_mm512_cvtepi32_ps(self.0));
        fn as_f32_bits(self) -> F32 = F32(_mm512_castsi512_ps(self.0));
    }
}

/// A proof that the processor has [`Features::AVX512_VNNI`] as well.
#[derive(Clone, Copy, Debug)]
pub struct Vnni(());

impl Sealed for Vnni {}

impl PairDot<Avx512> for Vnni {
    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(
            enable = "avx2,fma,f16c,bmi1,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
        )]
        fn avx512_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { avx512_vnni(kernel) }
    }

    intrinsics! {
        fn add_dot_pairs(self, sum: I32, a: I32, b: I32) -> I32 = I32(_mm512_dpwssd_epi32(sum.0, a.0, b.0));
    }
}

impl QuadDot<Avx512> for Vnni {
    const ORIGIN: i32 = 0;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        PairDot::vectorize(self, kernel)
    }

    intrinsics! {
        fn add_dot_quads(self, sum: I32, a: I32, b: I32) -> I32 = I32(_mm512_dpbusd_epi32(sum.0, a.0, b.0));
    }
}
