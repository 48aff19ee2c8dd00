//! Rows of small integer codes, each row with its own scale and offset.
//!
//! Codes narrower than a byte fill it from its lowest bit. The search for a better range is the
//! greedy one of "Post-Training 4-bit Quantization on Embedding Tables" (Guan et al., 2019).

use doppio_threads::{min_task_rows, parallel_chunks};
use half::f16;

use super::table::RowFormat;

/// Keeps a constant row from dividing by zero.
const MIN_RANGE: f32 = 1e-8;
/// The search narrows a range in steps of this fraction of it.
const SEARCH_BINS: f32 = 200.0;
/// It stops when so many of those steps are left.
const KEPT_BINS: f32 = 168.0;

/// How a row's values are mapped onto codes.
#[derive(Clone, Copy, Debug)]
pub enum Fit {
    /// Their range becomes the codes 0 to 255.
    Bytes,
    /// Their range becomes codes of fewer bits, by a scale and an offset that `f16` holds exactly.
    Coarse {
        /// The bits that a code uses, which may be fewer than it is stored in.
        bits: usize,
        /// Whether outliers are clipped where that lowers the error.
        search: bool,
    },
}

/// Code `q` stands for `scale * q + offset`.
#[derive(Clone, Copy)]
struct Grid {
    scale: f32,
    offset: f32,
    codes_per_unit: f32,
    last_code: f32,
}

impl Grid {
    fn of_bytes([low, high]: [f32; 2]) -> Self {
        let codes_per_unit = 255.0 / (high - low + MIN_RANGE);
        Self { scale: (high - low) / 255.0, offset: low, codes_per_unit, last_code: 255.0 }
    }

    fn coarse([low, high]: [f32; 2], bits: usize) -> Self {
        let last_code = ((1 << bits) - 1) as f32;
        let offset = f16::from_f32(low).to_f32();
        let scale = f16::from_f32((high - offset) / last_code).to_f32();
        let scale = if scale == 0.0 { 1.0 } else { scale };
        Self { scale, offset, codes_per_unit: scale.recip(), last_code }
    }

    fn code(self, value: f32) -> f32 {
        ((value - self.offset) * self.codes_per_unit).round_ties_even().clamp(0.0, self.last_code)
    }

    /// The distance of `values` from what their codes stand for.
    fn error(self, values: &[f32]) -> f32 {
        let errors = values.iter().map(|&x| x - (self.code(x) * self.scale + self.offset));
        errors.map(|error| error * error).sum::<f32>().sqrt()
    }
}

impl Fit {
    fn grid(self, values: &[f32]) -> Grid {
        let range =
            [f32::min, f32::max].map(|pick| values.iter().copied().reduce(pick).unwrap_or(0.0));
        match self {
            Self::Bytes => Grid::of_bytes(range),
            Self::Coarse { bits, search: false } => Grid::coarse(range, bits),
            Self::Coarse { bits, search: true } => Grid::coarse(narrow(values, range, bits), bits),
        }
    }
}

/// Moves whichever end of the range costs less, step by step, and keeps the best local minimum.
fn narrow(values: &[f32], whole: [f32; 2], bits: usize) -> [f32; 2] {
    let error_of = |range| Grid::coarse(range, bits).error(values);
    let step = (whole[1] - whole[0]) / SEARCH_BINS;
    let mut current = (error_of(whole), whole);
    let mut best = current;
    // The count also ends a search whose steps are lost to rounding.
    for _ in 0..SEARCH_BINS as usize {
        let (error, [low, high]) = current;
        if low + KEPT_BINS * step >= high {
            break;
        }
        let [raised, lowered] =
            [[low + step, high], [low, high - step]].map(|range| (error_of(range), range));
        if error < raised.0 && error < lowered.0 && error < best.0 {
            best = current;
        }
        current = if raised.0 < lowered.0 { raised } else { lowered };
    }
    best.1
}

/// Quantises each row of `width` values, which must fill whole bytes.
pub fn quantize_rows(values: &[f32], width: usize, format: RowFormat, fit: Fit, rows: &mut [u8]) {
    let row_len = format.row_len(width);
    parallel_chunks(rows, row_len, min_task_rows(4 * width), |first, rows| {
        for (index, row) in (first..).zip(rows.chunks_exact_mut(row_len)) {
            let values = &values[index * width..][..width];
            let grid = fit.grid(values);
            let (bytes, trailer) = row.split_at_mut(width / format.codes_per_byte());
            for (byte, values) in bytes.iter_mut().zip(values.chunks(format.codes_per_byte())) {
                let codes = values.iter().rev().map(|&value| grid.code(value) as u32);
                *byte = codes.fold(0, |byte, code| byte << format.bits | code) as u8;
            }
            let pair = [grid.scale, grid.offset];
            if format.half_scales {
                trailer
                    .copy_from_slice(pair.map(|x| f16::from_f32(x).to_le_bytes()).as_flattened());
            } else {
                trailer.copy_from_slice(pair.map(f32::to_le_bytes).as_flattened());
            }
        }
    });
}

/// The reverse of [`quantize_rows`].
pub fn dequantize_rows(rows: &[u8], width: usize, format: RowFormat, values: &mut [f32]) {
    let row_len = format.row_len(width);
    parallel_chunks(values, width, min_task_rows(width), |first, values| {
        let rows = rows[first * row_len..].chunks_exact(row_len);
        for (values, row) in values.chunks_exact_mut(width).zip(rows) {
            let pair =
                if format.half_scales { half_scale_and_offset(row) } else { scale_and_offset(row) };
            match format.bits {
                2 => decode::<4>(row, pair, values),
                4 => decode::<2>(row, pair, values),
                _ => decode::<1>(row, pair, values),
            }
        }
    });
}

fn decode<const PER_BYTE: usize>(row: &[u8], [scale, offset]: [f32; 2], values: &mut [f32]) {
    let bits = 8 / PER_BYTE;
    for (values, &byte) in values.as_chunks_mut::<PER_BYTE>().0.iter_mut().zip(row) {
        for (place, value) in values.iter_mut().enumerate() {
            *value = f32::from(byte >> (place * bits) & u8::MAX >> (8 - bits)) * scale + offset;
        }
    }
}

/// The two `f32` that end a row.
#[inline(always)]
pub(super) fn scale_and_offset(row: &[u8]) -> [f32; 2] {
    let (floats, _) = row[row.len() - 2 * size_of::<f32>()..].as_chunks();
    [f32::from_le_bytes(floats[0]), f32::from_le_bytes(floats[1])]
}

/// The two `f16` that end a row.
#[inline(always)]
pub(super) fn half_scale_and_offset(row: &[u8]) -> [f32; 2] {
    let (halves, _) = row[row.len() - 2 * size_of::<f16>()..].as_chunks();
    [f16::from_le_bytes(halves[0]).to_f32_const(), f16::from_le_bytes(halves[1]).to_f32_const()]
}
