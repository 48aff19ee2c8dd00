//! Sums of rows whose codes share bytes, or whose scales lie outside the table.
//!
//! Unpacking codes into their columns for each row would cost more than adding them. So the first
//! codes of all bytes are summed in one set of registers, the second codes in another, and so on.
//! These planes are interleaved only once, when a segment ends.

use doppio_simd::{Floats, Ints, MAX_LANES, Simd, dispatch};

use super::lookup::{LOOKAHEAD, Lookup, padded};
use super::quantize::half_scale_and_offset;
use super::table::{RowFormat, prefetch_row};

/// A table of codes of 2, 4 or 8 bits.
#[derive(Clone, Copy, Debug)]
pub struct Packed<'a> {
    /// The rows.
    pub bytes: &'a [u8],
    /// The bits of a code.
    pub bits: usize,
    /// The scale and offset of each row. Without them, each row ends with its own as `f16`.
    pub scales: Option<&'a [[f32; 2]]>,
}

impl Packed<'_> {
    /// Sums the segments from `first` on.
    pub(super) fn sum_segments(self, lookup: &Lookup, first: usize, sums: &mut [f32]) {
        match self.bits {
            2 => dispatch!(|s| self.sum_planes::<_, 4, 2>(s, lookup, first, sums)),
            4 => dispatch!(|s| self.sum_planes::<_, 2, 4>(s, lookup, first, sums)),
            _ => dispatch!(|s| self.sum_planes::<_, 1, 8>(s, lookup, first, sums)),
        }
    }

    /// Takes up to `V` vectors of bytes at a time, which fill eight registers.
    #[inline(always)]
    fn sum_planes<S: Simd, const PLANES: usize, const V: usize>(
        self,
        s: S,
        lookup: &Lookup,
        first: usize,
        sums: &mut [f32],
    ) {
        for (segment, sums) in (first..).zip(sums.chunks_exact_mut(lookup.width)) {
            let mut column = 0;
            while column < lookup.width {
                let to = &mut sums[column..];
                let vectors = to.len().div_ceil(PLANES * S::LANES);
                column += if vectors >= V {
                    self.sum_columns::<S, PLANES, V>(s, lookup, segment, column, to)
                } else if vectors >= 2 {
                    self.sum_columns::<S, PLANES, 2>(s, lookup, segment, column, to)
                } else {
                    self.sum_columns::<S, PLANES, 1>(s, lookup, segment, column, to)
                };
            }
        }
    }

    /// Sums the columns in `V` vectors of bytes over a segment, and returns how many they are.
    #[inline(always)]
    fn sum_columns<S: Simd, const PLANES: usize, const V: usize>(
        self,
        s: S,
        lookup: &Lookup,
        segment: usize,
        column: usize,
        to: &mut [f32],
    ) -> usize {
        let bits = 8 / PLANES;
        let row_len = match self.scales {
            Some(_) => lookup.width / PLANES,
            None => RowFormat { bits, half_scales: true }.row_len(lookup.width),
        };
        let mask = s.splat_i32((1 << bits) - 1);
        let mut sums = [[s.zero(); PLANES]; V];
        let mut offsets = 0.0;
        for position in lookup.positions(segment) {
            if column == 0 {
                let upcoming = lookup.row(position + LOOKAHEAD);
                prefetch_row(self.bytes, upcoming, row_len);
                if let Some(scales) = self.scales {
                    prefetch_row(scales, upcoming, 1);
                }
            }
            let index = lookup.row(position);
            // Lanes past the row's codes read what follows them, and are never stored.
            let onwards = &self.bytes[index * row_len..];
            let [scale, offset] = match self.scales {
                Some(scales) => scales[index],
                None => half_scale_and_offset(&onwards[..row_len]),
            };
            let weight = lookup.weight(position);
            offsets += weight * offset;
            let factor = s.splat(weight * scale);
            for (vector, sums) in sums.iter_mut().enumerate() {
                let from = &onwards[column / PLANES + vector * S::LANES..];
                let bytes =
                    if from.len() >= S::LANES { s.load_u8(from) } else { s.load_u8(&padded(from)) };
                for (plane, sum) in sums.iter_mut().enumerate() {
                    let codes = bytes.shift_right((plane * bits) as i32) & mask;
                    *sum = codes.to_f32().mul_add(factor, *sum);
                }
            }
        }
        let count = to.len().min(V * PLANES * S::LANES);
        for (to, sums) in to[..count].chunks_mut(PLANES * S::LANES).zip(sums) {
            let mut planes = [[0.0; MAX_LANES]; PLANES];
            for (plane, sum) in planes.iter_mut().zip(sums) {
                *plane = ((sum + s.splat(offsets)) * s.splat(lookup.scale(segment))).to_array();
            }
            for (lane, to) in to.as_chunks_mut::<PLANES>().0.iter_mut().enumerate() {
                for (to, plane) in to.iter_mut().zip(&planes) {
                    *to = plane[lane];
                }
            }
        }
        count
    }
}
