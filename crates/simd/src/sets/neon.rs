//! NEON: 32 registers of 4 lanes.

use std::arch::aarch64::*;

use super::macros::{intrinsics, operators};
use crate::dot::{MultiplyThenAdd, QuadDot};
use crate::features::Features;
use crate::vector::sealed::Sealed;
use crate::vector::{Floats, InstructionSet, Ints, Simd};

#[derive(Clone, Copy, Debug)]
pub struct Neon(());

#[derive(Clone, Copy)]
pub struct F32(float32x4_t);

#[derive(Clone, Copy)]
pub struct I32(int32x4_t);

impl Neon {
    /// # Safety
    /// The processor must have [`Features::NEON`].
    #[inline(always)]
    pub(crate) unsafe fn assume() -> Self {
        Self(())
    }
}

impl Sealed for Neon {}

impl Simd for Neon {
    const SET: InstructionSet = InstructionSet::Neon;
    type F32 = F32;
    type I32 = I32;
    type Mask = uint32x4_t;
    type Vnni = MultiplyThenAdd<Self>;
    type QuadDot = DotProduct;

    #[inline(always)]
    fn quad_dot(self) -> Option<DotProduct> {
        Features::current().contains(Features::NEON_DOT_PRODUCT).then_some(DotProduct(()))
    }

    #[inline(never)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32 = F32(vdupq_n_f32(value));
        fn splat_i32(self, value: i32) -> I32 = I32(vdupq_n_s32(value));
        fn select(self, mask: uint32x4_t, yes: F32, no: F32) -> F32 = F32(vbslq_f32(mask, yes.0, no.0));
        fn sum_each(self, v: [F32; 4]) -> F32 = F32(vpaddq_f32(vpaddq_f32(v[0].0, v[1].0), vpaddq_f32(v[2].0, v[3].0)));
        fn narrow(self, v: [I32; 2]) -> [u8; 32] = {
            let bytes = vqmovn_u16(vqmovun_high_s32(vqmovun_s32(v[0].0), v[1].0));
            bytemuck::cast([vget_lane_u64::<0>(vreinterpret_u64_u8(bytes)), 0, 0, 0])
        };
        fn all(self, mask: uint32x4_t) -> bool = vminvq_u32(mask) != 0;
        fn load_u8(self, from: &[u8]) -> I32 = {
            let bytes = vcreate_u8(bytemuck::pod_read_unaligned::<u32>(&from[..4]).into());
            I32(vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes)))))
        };
        fn load_bf16(self, from: &[u16]) -> F32 = F32(vreinterpretq_f32_u32(vshlq_n_u32::<16>(vmovl_u16(vld1_u16(from[..4].as_ptr())))));
        fn load_i8(self, from: &[i8]) -> I32 = {
            let bytes = vcreate_s8(bytemuck::pod_read_unaligned::<u32>(bytemuck::cast_slice(&from[..4])).into());
            I32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        };
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32 {
        // SAFETY: the caller vouches for the memory, and `self` for the instruction.
        F32(unsafe { vld1q_f32(from) })
    }

    #[inline(always)]
    unsafe fn transpose8(
        self,
        from: *const f32,
        from_stride: usize,
        to: *mut f32,
        to_stride: usize,
    ) {
        for (row, column) in [(0, 0), (0, 4), (4, 0), (4, 4)] {
            // SAFETY: the caller vouches for both blocks, and `self` for the instructions.
            unsafe {
                let from = from.add(row * from_stride + column);
                let [a, b, c, d] =
                    [0, 1, 2, 3].map(|index| vld1q_f32(from.add(index * from_stride)));
                let ac = vzipq_f32(a, c);
                let bd = vzipq_f32(b, d);
                let low = vzipq_f32(ac.0, bd.0);
                let high = vzipq_f32(ac.1, bd.1);
                for (index, line) in [low.0, low.1, high.0, high.1].into_iter().enumerate() {
                    vst1q_f32(to.add((column + index) * to_stride + row), line);
                }
            }
        }
    }
}

operators!(F32: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);
operators!(I32: Add add vaddq_s32, Sub sub vsubq_s32, Mul mul vmulq_s32);
operators!(I32: BitAnd bitand vandq_s32, BitOr bitor vorrq_s32);

impl std::ops::Neg for F32 {
    type Output = Self;
    intrinsics! {
        fn neg(self) -> Self = Self(vnegq_f32(self.0));
    }
}

impl Floats<Neon> for F32 {
    #[inline(always)]
    fn simd(self) -> Neon {
        Neon(())
    }

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f32(addend.0, self.0, factor.0));
        fn max(self, other: Self) -> Self = Self(vbslq_f32(vcgtq_f32(self.0, other.0), self.0, other.0));
        fn maximum(self, other: Self) -> Self = Self(vmaxq_f32(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(vbslq_f32(vcltq_f32(self.0, other.0), self.0, other.0));
        fn sqrt(self) -> Self = Self(vsqrtq_f32(self.0));
        fn round(self) -> Self = Self(vrndnq_f32(self.0));
        fn floor(self) -> Self = Self(vrndmq_f32(self.0));
        fn lt(self, other: Self) -> uint32x4_t = vcltq_f32(self.0, other.0);
        fn le(self, other: Self) -> uint32x4_t = vcleq_f32(self.0, other.0);
        fn eq(self, other: Self) -> uint32x4_t = vceqq_f32(self.0, other.0);
        fn sum(self) -> f32 = vaddvq_f32(self.0);
        fn to_i32(self) -> I32 = I32(vcvtnq_s32_f32(self.0));
        fn splat_in_fours(self, index: usize) -> Self = Self(match index {
            0 => vdupq_laneq_f32::<0>(self.0),
            1 => vdupq_laneq_f32::<1>(self.0),
            2 => vdupq_laneq_f32::<2>(self.0),
            _ => vdupq_laneq_f32::<3>(self.0),
        });
        fn to_bits(self) -> I32 = I32(vreinterpretq_s32_f32(self.0));
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory, and `self` for the instruction.
        unsafe { vst1q_f32(to, self.0) }
    }
}

impl Ints<Neon> for I32 {
    intrinsics! {
        fn shift_left(self, bits: i32) -> Self = Self(vshlq_s32(self.0, vdupq_n_s32(bits)));
        fn shift_right(self, bits: i32) -> Self = Self(vshlq_s32(self.0, vdupq_n_s32(-bits)));
        fn larger(self, other: Self) -> Self = Self(vmaxq_s32(self.0, other.0));
        fn mul_fraction(self, fraction: i32) -> Self = Self(vqrdmulhq_n_s32(self.0, fraction));
        fn to_f32(self) -> F32 = F32(vcvtq_f32_s32(self.0));
        fn as_f32_bits(self) -> F32 = F32(vreinterpretq_f32_s32(self.0));
        fn dot_pairs(self, other: Self) -> Self = {
            let a = vreinterpretq_s16_s32(self.0);
            let b = vreinterpretq_s16_s32(other.0);
            Self(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
        };
    }
}

/// A proof that the processor has [`Features::NEON_DOT_PRODUCT`] as well.
#[derive(Clone, Copy, Debug)]
pub struct DotProduct(());

impl Sealed for DotProduct {}

impl QuadDot<Neon> for DotProduct {
    const ORIGIN: i32 = 128;

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "dotprod")]
        fn dot_product<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the processor has the feature.
        unsafe { dot_product(kernel) }
    }

    intrinsics! {
        fn add_dot_quads(self, sum: I32, a: I32, b: I32) -> I32 =
            I32(sdot(sum.0, veorq_s32(a.0, vreinterpretq_s32_u8(vdupq_n_u8(0x80))), b.0));
    }
}

/// Stable Rust has no intrinsic for this instruction.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        std::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}
