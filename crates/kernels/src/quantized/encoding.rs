//! What bytes stand for, and the conversions between bytes and vectors.

use doppio_simd::{Floats, Ints, MAX_LANES, Simd};

/// Byte `q` stands for `scale * (q - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoding {
    /// The size of one step.
    pub scale: f32,
    /// The byte that stands for zero.
    pub zero_point: u8,
}

impl Encoding {
    /// The number that a byte stands for.
    #[inline(always)]
    pub fn decode(self, byte: u8) -> f32 {
        (f32::from(byte) - f32::from(self.zero_point)) * self.scale
    }

    /// The byte nearest to a number.
    #[inline(always)]
    pub fn encode(self, value: f32) -> u8 {
        ((value / self.scale).round_ties_even() + f32::from(self.zero_point)) as u8
    }
}

/// An input.
#[derive(Clone, Copy, Debug)]
pub struct Bytes<'a> {
    /// The elements.
    pub data: &'a [u8],
    /// What they stand for.
    pub encoding: Encoding,
}

/// How results become bytes.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// What the bytes stand for.
    pub encoding: Encoding,
    /// Whether negative results become zero.
    pub relu: bool,
}

impl Target {
    #[inline(always)]
    pub(super) fn zero_point(self) -> f32 {
        self.encoding.zero_point.into()
    }

    #[inline(always)]
    pub(super) fn lowest(self) -> u8 {
        if self.relu { self.encoding.zero_point } else { 0 }
    }

    /// Rounds two vectors of levels, which include the zero point, and stores as many as fit.
    #[inline(always)]
    pub(super) fn store<S: Simd>(self, s: S, [first, second]: [S::F32; 2], to: &mut [u8]) {
        let low = s.splat(self.lowest().into());
        let high = s.splat(255.0);
        narrow(s, [first.max(low).min(high).to_i32(), second.max(low).min(high).to_i32()], to);
    }

    /// Like [`store`](Self::store), for steps from zero that have 1 to 31 `bits` after the point.
    /// Halves round away from zero.
    #[inline(always)]
    pub(super) fn store_shifted<S: Simd>(
        self,
        s: S,
        mut steps: [S::I32; 2],
        bits: i32,
        to: &mut [u8],
    ) {
        let offset = s.splat_i32(2 * i32::from(self.encoding.zero_point) + 1);
        for value in &mut steps {
            let halves = (*value + value.shift_right(31)).shift_right(bits - 1);
            *value = (halves + offset).shift_right(1).larger(s.splat_i32(self.lowest().into()));
        }
        narrow(s, steps, to);
    }
}

#[inline(always)]
fn narrow<S: Simd>(s: S, levels: [S::I32; 2], to: &mut [u8]) {
    let bytes = s.narrow(levels);
    match to.get_mut(..2 * S::LANES) {
        Some(whole) => whole.copy_from_slice(&bytes[..2 * S::LANES]),
        None => copy_start(bytes, to),
    }
}

/// Apart from its caller, so that only this rare case puts the bytes on the stack.
#[cold]
#[inline(never)]
fn copy_start(bytes: [u8; 2 * MAX_LANES], to: &mut [u8]) {
    to.copy_from_slice(&bytes[..to.len()]);
}

/// Widens the first `N` vectors of bytes. Lanes past the end are zero.
#[inline(always)]
pub(super) fn widen<S: Simd, const N: usize>(s: S, bytes: &[u8]) -> [S::I32; N] {
    let mut padded;
    let whole = if let Some(whole) = bytes.get(..N * S::LANES) {
        whole
    } else {
        padded = [[0; MAX_LANES]; N];
        padded.as_flattened_mut()[..bytes.len()].copy_from_slice(bytes);
        &padded.as_flattened()[..N * S::LANES]
    };
    let mut vectors = [s.splat_i32(0); N];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = s.load_u8(&whole[index * S::LANES..]);
    }
    vectors
}
