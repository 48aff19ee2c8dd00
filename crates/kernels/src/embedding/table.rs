//! Tables of embeddings, and the indices of their rows.

use doppio_simd::cache::LINE_BYTES;
use doppio_simd::{dispatch, prefetch};
use half::f16;

use super::packed::Packed;

/// The layout of a quantised row: its codes, and then its scale and offset, little-endian.
#[derive(Clone, Copy, Debug)]
pub struct RowFormat {
    /// The bits that a code is stored in: 2, 4 or 8.
    pub bits: usize,
    /// Whether the scale and offset are `f16`, not `f32`.
    pub half_scales: bool,
}

impl RowFormat {
    /// One byte a value, and `f32` scales.
    pub const BYTES: Self = Self { bits: 8, half_scales: false };

    #[inline(always)]
    pub(super) const fn codes_per_byte(self) -> usize {
        8 / self.bits
    }

    /// The bytes in a row of `width` values.
    #[inline(always)]
    pub const fn row_len(self, width: usize) -> usize {
        let scale = if self.half_scales { size_of::<f16>() } else { size_of::<f32>() };
        width / self.codes_per_byte() + 2 * scale
    }
}

/// Rows of equal width, one after another.
#[derive(Clone, Copy, Debug)]
pub enum Table<'a> {
    /// Single precision.
    F32(&'a [f32]),
    /// Half precision.
    F16(&'a [f16]),
    /// In the format [`RowFormat::BYTES`].
    Quantized(&'a [u8]),
    /// Any other codes.
    Packed(Packed<'a>),
}

/// Numbers of rows or classes, of either width.
#[derive(Clone, Copy, Debug)]
pub enum Indices<'a> {
    /// 32 bits.
    I32(&'a [i32]),
    /// 64 bits.
    I64(&'a [i64]),
}

impl Indices<'_> {
    /// The value at a position, if there is one. A negative value comes out huge.
    #[inline(always)]
    pub fn get(self, position: usize) -> Option<usize> {
        match self {
            Self::I32(values) => values.get(position).map(|&value| value as usize),
            Self::I64(values) => values.get(position).map(|&value| value as usize),
        }
    }

    /// The values in order.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..).map_while(move |position| self.get(position))
    }

    /// The position and value of the first that is not in `0..end`.
    pub fn find_outside(self, end: usize) -> Option<(usize, i64)> {
        fn find<T: Copy + Into<i64>>(values: &[T], end: i64) -> Option<(usize, i64)> {
            let values = values.iter().map(|&value| value.into());
            // The sign bit marks a stray. Without an early exit, the loop is vectorised.
            let mut signs = 0;
            dispatch!(|_s| for value in values.clone() {
                signs |= value | (end - 1).wrapping_sub(value);
            });
            if signs >= 0 {
                return None;
            }
            values.enumerate().find(|(_, value)| !(0..end).contains(value))
        }
        let end = i64::try_from(end).unwrap_or(i64::MAX);
        match self {
            Self::I32(values) => find(values, end),
            Self::I64(values) => find(values, end),
        }
    }
}

/// Asks for the cache lines of a row, which need not exist.
#[inline(always)]
pub(crate) fn prefetch_row<T>(table: &[T], row: usize, row_len: usize) {
    // The processor follows a longer row by itself.
    let bytes = (row_len * size_of::<T>()).min(16 * LINE_BYTES);
    let start = table.as_ptr().wrapping_add(row.wrapping_mul(row_len)).cast::<u8>();
    let mut offset = 0;
    while offset < bytes + start.addr() % LINE_BYTES {
        prefetch(start.wrapping_add(offset));
        offset += LINE_BYTES;
    }
}
