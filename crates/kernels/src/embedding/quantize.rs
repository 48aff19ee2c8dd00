//! Rows of one byte a value, each with its own scale and offset.

use super::table::ROW_TRAILER;

/// Keeps a constant row from dividing by zero.
const MIN_RANGE: f32 = 1e-8;

/// Maps the range of each row of `width` values onto the codes 0 to 255.
pub fn quantize_rows(values: &[f32], width: usize, rows: &mut [u8]) {
    for (index, row) in rows.chunks_exact_mut(width + ROW_TRAILER).enumerate() {
        let values = &values[index * width..][..width];
        let [low, high] =
            [f32::min, f32::max].map(|pick| values.iter().copied().reduce(pick).unwrap_or(0.0));
        let (codes, trailer) = row.split_at_mut(width);
        let codes_per_unit = 255.0 / (high - low + MIN_RANGE);
        for (code, value) in codes.iter_mut().zip(values) {
            *code = ((value - low) * codes_per_unit).round_ties_even() as u8;
        }
        trailer.copy_from_slice([(high - low) / 255.0, low].map(f32::to_le_bytes).as_flattened());
    }
}

/// The reverse of [`quantize_rows`].
pub fn dequantize_rows(rows: &[u8], width: usize, values: &mut [f32]) {
    for (index, row) in rows.chunks_exact(width + ROW_TRAILER).enumerate() {
        let [scale, offset] = scale_and_offset(row);
        for (value, &code) in values[index * width..][..width].iter_mut().zip(row) {
            *value = f32::from(code) * scale + offset;
        }
    }
}

#[inline(always)]
pub(super) fn scale_and_offset(row: &[u8]) -> [f32; 2] {
    let (floats, _) = row[row.len() - ROW_TRAILER..].as_chunks();
    [f32::from_le_bytes(floats[0]), f32::from_le_bytes(floats[1])]
}
