//! AVX2 with FMA, F16C and BMI1: 16 registers of 8 lanes.

use std::arch::x86_64::*;

use half::f16;

use super::macros::{intrinsics, operators};
use crate::dot::{PairDot, QuadDot};
use crate::features::Features;
use crate::vector::sealed::Sealed;
use crate::vector::{Floats, InstructionSet, Ints, Simd};

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

#[derive(Clone, Copy)]
pub struct F32(__m256);

#[derive(Clone, Copy)]
pub struct I32(__m256i);

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

impl Avx2 {
    /// # Safety
    /// The processor must have [`Features::AVX2`].
    #[inline(always)]
    pub(crate) unsafe fn assume() -> Self {
        Self(())
    }

    intrinsics! {
        fn first_lanes(self, count: usize) -> __m256i =
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    }
}

impl Sealed for Avx2 {}

impl Simd for Avx2 {
    const SET: InstructionSet = InstructionSet::Avx2;
    type F32 = F32;
    type I32 = I32;
    type Mask = F32;
    type Vnni = Vnni;
    type QuadDot = Vnni;

    #[inline(always)]
    fn quad_dot(self) -> Option<Vnni> {
        self.vnni()
    }

    #[inline(always)]
    fn vnni(self) -> Option<Vnni> {
        Features::current().contains(Features::AVX_VNNI).then_some(Vnni(()))
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,bmi1")]
        fn avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { avx2(kernel) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32 = F32(_mm256_set1_ps(value));
        fn splat_i32(self, value: i32) -> I32 = I32(_mm256_set1_epi32(value));
        fn load_u8(self, from: &[u8]) -> I32 = I32(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from[..8].as_ptr().cast())));
        fn load_i8(self, from: &[i8]) -> I32 = I32(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from[..8].as_ptr().cast())));
        fn load_bf16(self, from: &[u16]) -> F32 = F32(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from[..8].as_ptr().cast())))));
        fn load_f16(self, from: &[f16]) -> F32 = F32(_mm256_cvtph_ps(_mm_loadu_si128(from[..8].as_ptr().cast())));
        fn narrow(self, v: [I32; 2]) -> [u8; 32] = {
            let words = _mm256_permute4x64_epi64::<0xD8>(_mm256_packs_epi32(v[0].0, v[1].0));
            let bytes = _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words));
            bytemuck::cast([bytes, _mm_setzero_si128()])
        };
        fn sum_each(self, v: [F32; 4]) -> F32 = {
            let halves = _mm256_hadd_ps(_mm256_hadd_ps(v[0].0, v[1].0), _mm256_hadd_ps(v[2].0, v[3].0));
            F32(_mm256_add_ps(halves, _mm256_zextps128_ps256(_mm256_extractf128_ps::<1>(halves))))
        };
        fn select(self, mask: F32, yes: F32, no: F32) -> F32 = F32(_mm256_blendv_ps(no.0, yes.0, mask.0));
        fn mask_bits(self, mask: F32) -> u32 = _mm256_movemask_ps(mask.0) as u32;
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32 {
        // SAFETY: the caller vouches for the memory, and `self` for the instruction.
        F32(unsafe { _mm256_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn read_partial(self, from: *const f32, count: usize) -> F32 {
        // SAFETY: as in `read`; masked lanes are not accessed.
        F32(unsafe { _mm256_maskload_ps(from, self.first_lanes(count)) })
    }

    #[inline(always)]
    unsafe fn transpose8(
        self,
        from: *const f32,
        from_stride: usize,
        to: *mut f32,
        to_stride: usize,
    ) {
        for half in [0, 4] {
            // SAFETY: the caller vouches for both blocks, and `self` for the instructions.
            unsafe {
                // Loading rows four apart into one register leaves only shuffles within its halves.
                let mut rows = [_mm256_setzero_ps(); 4];
                for (index, row) in rows.iter_mut().enumerate() {
                    let low = from.add(index * from_stride + half);
                    *row = _mm256_loadu2_m128(low.add(4 * from_stride), low);
                }
                let [a, b, c, d] = rows;
                let ab01 = _mm256_unpacklo_ps(a, b);
                let ab23 = _mm256_unpackhi_ps(a, b);
                let cd01 = _mm256_unpacklo_ps(c, d);
                let cd23 = _mm256_unpackhi_ps(c, d);
                let to = to.add(half * to_stride);
                _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(ab01, cd01));
                _mm256_storeu_ps(to.add(to_stride), _mm256_shuffle_ps::<0xEE>(ab01, cd01));
                _mm256_storeu_ps(to.add(2 * to_stride), _mm256_shuffle_ps::<0x44>(ab23, cd23));
                _mm256_storeu_ps(to.add(3 * to_stride), _mm256_shuffle_ps::<0xEE>(ab23, cd23));
            }
        }
    }
}

operators!(F32: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
operators!(I32: Add add _mm256_add_epi32, Sub sub _mm256_sub_epi32, Mul mul _mm256_mullo_epi32);
operators!(I32: BitAnd bitand _mm256_and_si256, BitOr bitor _mm256_or_si256);

impl std::ops::Neg for F32 {
    type Output = Self;
    intrinsics! {
        fn neg(self) -> Self = Self(_mm256_xor_ps(self.0, _mm256_set1_ps(-0.0)));
    }
}

impl Floats<Avx2> for F32 {
    intrinsics! {
        fn simd(self) -> Avx2 = Avx2::assume();
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        // A lane of all ones is NaN.
        fn maximum(self, other: Self) -> Self =
            Self(_mm256_or_ps(_mm256_max_ps(self.0, other.0), _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0)));
        fn min(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        fn round(self) -> Self = Self(_mm256_round_ps::<NEAREST>(self.0));
        fn floor(self) -> Self = Self(_mm256_floor_ps(self.0));
        fn lt(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0));
        fn le(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0));
        fn eq(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0));
        fn to_i32(self) -> I32 = I32(_mm256_cvtps_epi32(self.0));
        fn splat_in_fours(self, index: usize) -> Self = Self(match index {
            0 => _mm256_permute_ps::<0x00>(self.0),
            1 => _mm256_permute_ps::<0x55>(self.0),
            2 => _mm256_permute_ps::<0xAA>(self.0),
            _ => _mm256_permute_ps::<0xFF>(self.0),
        });
        fn to_bits(self) -> I32 = I32(_mm256_castps_si256(self.0));
        fn sum(self) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory, and `self` for the instruction.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    /// A masked store takes dozens of micro-operations on AMD processors, so this stores pieces.
    #[inline(always)]
    unsafe fn write_partial(self, mut to: *mut f32, count: usize) {
        // SAFETY: as in `write`; the pieces add up to `count` elements.
        unsafe {
            if count == 8 {
                return self.write(to);
            }
            let mut rest = _mm256_castps256_ps128(self.0);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                to = to.add(4);
                rest = _mm256_extractf128_ps::<1>(self.0);
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                to = to.add(2);
                rest = _mm_movehl_ps(rest, rest);
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }
}

impl Ints<Avx2> for I32 {
    intrinsics! {
        fn shift_left(self, bits: i32) -> Self = Self(_mm256_sll_epi32(self.0, _mm_cvtsi32_si128(bits)));
        fn shift_right(self, bits: i32) -> Self = Self(_mm256_sra_epi32(self.0, _mm_cvtsi32_si128(bits)));
        fn dot_pairs(self, other: Self) -> Self = Self(_mm256_madd_epi16(self.0, other.0));
        fn larger(self, other: Self) -> Self = Self(_mm256_max_epi32(self.0, other.0));
        fn mul_fraction(self, fraction: i32) -> Self = {
            let fraction = _mm256_set1_epi32(fraction);
            let half = _mm256_set1_epi64x(1 << 30);
            let even = _mm256_add_epi64(_mm256_mul_epi32(self.0, fraction), half);
            let odd = _mm256_add_epi64(_mm256_mul_epi32(_mm256_srli_epi64::<32>(self.0), fraction), half);
            Self(_mm256_blend_epi32::<0xAA>(_mm256_srli_epi64::<31>(even), _mm256_add_epi64(odd, odd)))
        };
        fn to_f32(self) -> F32 = F32(_mm256_cvtepi32_ps(self.0));
        fn as_f32_bits(self) -> F32 = F32(_mm256_castsi256_ps(self.0));
    }
}

/// A proof that the processor has [`Features::AVX_VNNI`] as well.
#[derive(Clone, Copy, Debug)]
pub struct Vnni(());

impl Sealed for Vnni {}

impl PairDot<Avx2> for Vnni {
    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,bmi1,avxvnni")]
        fn avx2_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { avx2_vnni(kernel) }
    }

    intrinsics! {
        fn add_dot_pairs(self, sum: I32, a: I32, b: I32) -> I32 = I32(_mm256_dpwssd_avx_epi32(sum.0, a.0, b.0));
    }
}

impl QuadDot<Avx2> for Vnni {
    const ORIGIN: i32 = 0;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        PairDot::vectorize(self, kernel)
    }

    intrinsics! {
        fn add_dot_quads(self, sum: I32, a: I32, b: I32) -> I32 = I32(_mm256_dpbusd_avx_epi32(sum.0, a.0, b.0));
    }
}
