//! The traits that a kernel is written against: an instruction set, and its vectors.
//!
//! A value of any of these types exists only on a processor that has the instructions, which is
//! what makes their methods safe to call.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use half::f16;

use crate::dot::{PairDot, QuadDot};

/// Keeps other crates from implementing the traits, whose constants unsafe code relies on.
pub(crate) mod sealed {
    pub trait Sealed {}
}

/// A family of vector registers and the instructions that come with it. Optional extensions are
/// [`Features`](crate::Features).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionSet {
    /// 32 registers of 16 lanes.
    Avx512,
    /// 16 registers of 8 lanes.
    Avx2,
    /// 32 registers of 4 lanes.
    Neon,
    /// Arrays of 4 lanes in plain Rust.
    Portable,
    /// Arrays of 16 lanes in plain Rust, with which any machine can test the shapes of AVX-512.
    StandIn,
}

impl InstructionSet {
    /// The elements in a vector of `f32`.
    #[inline]
    pub const fn lanes(self) -> usize {
        match self {
            Self::Avx512 | Self::StandIn => 16,
            Self::Avx2 => 8,
            Self::Neon | Self::Portable => 4,
        }
    }
}

/// The most lanes that any instruction set has, for sizing arrays.
pub const MAX_LANES: usize = 16;

/// A proof that the processor has an instruction set. So is every vector made from it.
pub trait Simd: sealed::Sealed + Copy + Send + Sync + 'static {
    /// Which instruction set this is.
    const SET: InstructionSet;
    /// Elements in a vector.
    const LANES: usize = Self::SET.lanes();
    /// A vector of `f32`.
    type F32: Floats<Self>;
    /// A vector of `i32`.
    type I32: Ints<Self>;
    /// The result of a comparison, lane by lane.
    type Mask: Copy;
    /// The extension that does a [`PairDot`] in one instruction, if this instruction set has one.
    type Vnni: PairDot<Self>;
    /// The extension that multiplies bytes.
    type QuadDot: QuadDot<Self>;

    /// That extension, if it is among the current [`Features`](crate::Features).
    #[inline(always)]
    fn vnni(self) -> Option<Self::Vnni> {
        None
    }

    /// The extension that multiplies bytes, if it is among the current [`Features`](crate::Features).
    fn quad_dot(self) -> Option<Self::QuadDot>;

    /// Calls `kernel` in a function of its own that may use this instruction set.
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// `value` in every lane.
    fn splat(self, value: f32) -> Self::F32;

    /// `value` in every lane.
    fn splat_i32(self, value: i32) -> Self::I32;

    /// Loads a vector from any address.
    ///
    /// # Safety
    /// `LANES` elements at `from` must be readable.
    unsafe fn read(self, from: *const f32) -> Self::F32;

    /// Loads `count` elements and sets the other lanes to zero.
    ///
    /// # Safety
    /// `count <= LANES`, and that many elements at `from` must be readable.
    #[inline(always)]
    unsafe fn read_partial(self, from: *const f32, count: usize) -> Self::F32 {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for `from`, and `lanes` holds a whole vector.
        unsafe {
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            self.read(lanes.as_ptr())
        }
    }

    /// [`Self::read_partial`] where the vector is usually whole.
    ///
    /// # Safety
    /// As for [`Self::read_partial`].
    #[inline(always)]
    unsafe fn read_up_to(self, from: *const f32, count: usize) -> Self::F32 {
        // SAFETY: either reads `count` elements.
        unsafe {
            if count == Self::LANES { self.read(from) } else { self.read_partial(from, count) }
        }
    }

    /// Widens the first `LANES` elements. Panics if there are fewer.
    fn load_u8(self, from: &[u8]) -> Self::I32;

    /// Widens the first `LANES` elements. Panics if there are fewer.
    fn load_i8(self, from: &[i8]) -> Self::I32;

    /// Widens the first `LANES` elements, which are the bits of bfloat16. Panics if there are fewer.
    fn load_bf16(self, from: &[u16]) -> Self::F32;

    /// Widens the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn load_f16(self, from: &[f16]) -> Self::F32 {
        let mut lanes = [0.0; MAX_LANES];
        for (lane, half) in lanes.iter_mut().zip(&from[..Self::LANES]) {
            *lane = half.to_f32();
        }
        self.load(&lanes)
    }

    /// The lanes of two vectors, which must not be negative, as bytes of at most 255. Zeros follow.
    #[inline(always)]
    fn narrow(self, [first, second]: [Self::I32; 2]) -> [u8; 2 * MAX_LANES] {
        let mut lanes = [0; 2 * MAX_LANES];
        first.store(&mut lanes);
        second.store(&mut lanes[Self::LANES..]);
        lanes.map(|lane| lane.min(255) as u8)
    }

    /// Takes each lane from `yes` where `mask` is set, and from `no` elsewhere.
    fn select(self, mask: Self::Mask, yes: Self::F32, no: Self::F32) -> Self::F32;

    /// One bit for each lane, from the lowest, that is set where `mask` is.
    #[inline(always)]
    fn mask_bits(self, mask: Self::Mask) -> u32 {
        let lanes = self.select(mask, self.splat(1.0), self.zero()).to_array();
        lanes.iter().rev().fold(0, |bits, &lane| bits << 1 | lane as u32)
    }

    /// Whether `mask` is set in every lane.
    #[inline(always)]
    fn all(self, mask: Self::Mask) -> bool {
        self.mask_bits(mask) == (1 << Self::LANES) - 1
    }

    /// The sum of each of four vectors, in the first four lanes. The others are unspecified.
    #[inline(always)]
    fn sum_each(self, [a, b, c, d]: [Self::F32; 4]) -> Self::F32 {
        self.load_partial(&[a.sum(), b.sum(), c.sum(), d.sum()])
    }

    /// Transposes a block of 8 by 8 elements, whose rows lie the given strides apart.
    ///
    /// # Safety
    /// The block at `from` must be readable, that at `to` writable, and they must not overlap.
    #[inline(always)]
    unsafe fn transpose8(
        self,
        from: *const f32,
        from_stride: usize,
        to: *mut f32,
        to_stride: usize,
    ) {
        for row in 0..8 {
            for column in 0..8 {
                // SAFETY: both elements lie in the caller's blocks.
                unsafe {
                    *to.add(row * to_stride + column) = *from.add(column * from_stride + row)
                };
            }
        }
    }

    /// Zero in every lane.
    #[inline(always)]
    fn zero(self) -> Self::F32 {
        self.splat(0.0)
    }

    /// Loads the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::F32 {
        // SAFETY: slicing checks the length.
        unsafe { self.read(from[..Self::LANES].as_ptr()) }
    }

    /// Loads up to `LANES` elements and sets the other lanes to zero.
    #[inline(always)]
    fn load_partial(self, from: &[f32]) -> Self::F32 {
        if from.len() >= Self::LANES {
            return self.load(from);
        }
        // SAFETY: exactly the slice is read, and it is shorter than a vector.
        unsafe { self.read_partial(from.as_ptr(), from.len()) }
    }

    /// Loads up to `LANES` elements and sets the other lanes to `fill`.
    #[inline(always)]
    fn load_or(self, from: &[f32], fill: f32) -> Self::F32 {
        const INDICES: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        if from.len() >= Self::LANES {
            return self.load(from);
        }
        let present = self.load(&INDICES).lt(self.splat(from.len() as f32));
        self.select(present, self.load_partial(from), self.splat(fill))
    }

    /// Loads the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn load_i32(self, from: &[i32]) -> Self::I32 {
        self.load(bytemuck::cast_slice(from)).to_bits()
    }
}

/// A vector of `f32`.
pub trait Floats<S: Simd<F32 = Self>>:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// The proof that this vector carries.
    fn simd(self) -> S;
    /// `self * factor + addend`, fused where the processor can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `if self > other { self } else { other }`, so `other` wherever either is NaN.
    fn max(self, other: Self) -> Self;
    /// `if self < other { self } else { other }`, so `other` wherever either is NaN.
    fn min(self, other: Self) -> Self;
    /// The larger of each two lanes, or NaN if either is: IEEE 754's `maximum`, but for the sign of zero.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        self.simd().select(self.eq(self), self.max(other), self)
    }
    /// The square root.
    fn sqrt(self) -> Self;
    /// The nearest integer, ties to even.
    fn round(self) -> Self;
    /// The largest integer that is not greater.
    fn floor(self) -> Self;
    /// `self < other`.
    fn lt(self, other: Self) -> S::Mask;
    /// `self <= other`.
    fn le(self, other: Self) -> S::Mask;
    /// `self == other`.
    fn eq(self, other: Self) -> S::Mask;
    /// The sum of the lanes.
    fn sum(self) -> f32;
    /// The nearest integer, ties to even; unspecified for NaN and outside the range of `i32`.
    fn to_i32(self) -> S::I32;
    /// Repeats lane `index` of each four neighbours in all four. `index` should be a constant.
    fn splat_in_fours(self, index: usize) -> Self;
    /// The same bits as integers.
    fn to_bits(self) -> S::I32;

    /// Stores the vector at any address.
    ///
    /// # Safety
    /// `LANES` elements at `to` must be writable.
    unsafe fn write(self, to: *mut f32);

    /// Stores the first `count` lanes.
    ///
    /// # Safety
    /// `count <= LANES`, and that many elements at `to` must be writable.
    #[inline(always)]
    unsafe fn write_partial(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `to`, and the array holds a whole vector.
        unsafe { to.copy_from_nonoverlapping(self.to_array().as_ptr(), count) }
    }

    /// [`Self::write_partial`] where the vector is usually whole.
    ///
    /// # Safety
    /// As for [`Self::write_partial`].
    #[inline(always)]
    unsafe fn write_up_to(self, to: *mut f32, count: usize) {
        // SAFETY: either writes `count` elements.
        unsafe { if count == S::LANES { self.write(to) } else { self.write_partial(to, count) } }
    }

    /// Stores into the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        // SAFETY: slicing checks the length.
        unsafe { self.write(to[..S::LANES].as_mut_ptr()) }
    }

    /// Stores as many lanes as fit.
    #[inline(always)]
    fn store_partial(self, to: &mut [f32]) {
        if to.len() >= S::LANES {
            return self.store(to);
        }
        // SAFETY: exactly the slice is written, and it is shorter than a vector.
        unsafe { self.write_partial(to.as_mut_ptr(), to.len()) }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes);
        lanes
    }

    /// The largest lane that is not NaN.
    #[inline(always)]
    fn max_lane(self) -> f32 {
        let larger = |best, &lane| if lane > best { lane } else { best };
        self.to_array()[..S::LANES].iter().fold(f32::NEG_INFINITY, larger)
    }

    /// The magnitude.
    #[inline(always)]
    fn abs(self) -> Self {
        (self.to_bits() & self.simd().splat_i32(i32::MAX)).as_f32_bits()
    }

    /// Limits each lane to `[low, high]`. NaN stays NaN.
    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        high.min(low.max(self))
    }

    /// `e` to the power of each lane, within 2 units in the last place, over the whole range.
    #[inline(always)]
    fn exp(self) -> Self {
        // ln 2 in two parts, of which the first times any exponent is exact.
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let s = self.simd();
        let x = self.clamp(s.splat(-105.0), s.splat(89.0));
        let exponent = (x * s.splat(std::f32::consts::LOG2_E)).round();
        let rest = exponent.mul_add(s.splat(-LN_2_HIGH), x);
        let rest = exponent.mul_add(s.splat(-LN_2_LOW), rest);
        let mut series = s.splat(1.0 / 5040.0);
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = series.mul_add(rest, s.splat(1.0 / factorial));
        }
        // Scaling in two steps reaches both infinity and the subnormal numbers.
        let exponent = exponent.to_i32();
        let bias = s.splat_i32(127);
        let half = exponent.shift_right(1);
        series
            * (half + bias).shift_left(23).as_f32_bits()
            * (exponent - half + bias).shift_left(23).as_f32_bits()
    }
}

/// A vector of `i32`. Arithmetic wraps.
pub trait Ints<S: Simd<I32 = Self>>:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
{
    /// Shifts left by fewer than 32 bits.
    fn shift_left(self, bits: i32) -> Self;
    /// Shifts right by fewer than 32 bits, keeping the sign.
    fn shift_right(self, bits: i32) -> Self;
    /// Reads each lane as two `i16`, multiplies them with those of `other` and adds the two products.
    fn dot_pairs(self, other: Self) -> Self;
    /// The larger of each two lanes.
    fn larger(self, other: Self) -> Self;
    /// `self * fraction / 2³¹`, rounded to the nearest and of two the higher. `fraction` is positive.
    fn mul_fraction(self, fraction: i32) -> Self;
    /// The nearest floats.
    fn to_f32(self) -> S::F32;
    /// The floats that have these bits.
    fn as_f32_bits(self) -> S::F32;

    /// Stores into the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn store(self, to: &mut [i32]) {
        self.as_f32_bits().store(bytemuck::cast_slice_mut(to));
    }
}
