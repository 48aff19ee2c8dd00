//! The bit masks that say which elements of the left operand are not zero.

use std::ops::Range;

use doppio_simd::{Floats, Simd};

use crate::operands::Lhs;

/// The rows of `B` in a block: one for each bit of a mask.
pub const KC: usize = u64::BITS as usize;

/// Cuts K into blocks: where each starts in a row of `lhs`, and its rows of the right operand.
pub(super) fn k_blocks(lhs: Lhs) -> impl Iterator<Item = (usize, Range<usize>)> {
    lhs.runs.iter().enumerate().flat_map(move |(index, &run)| {
        let top = index * lhs.run_len;
        (0..lhs.run_len)
            .step_by(KC)
            .map(move |start| (run + start, top + start..top + lhs.run_len.min(start + KC)))
    })
}

/// Writes a mask for each row of each block along K, block after block.
///
/// # Safety
/// The rows of `lhs` at these offsets are readable.
#[inline(always)]
pub(super) unsafe fn find_nonzero<S: Simd>(
    s: S,
    lhs: Lhs,
    row_offsets: &[usize],
    masks: &mut [u64],
) {
    for (row, &row_offset) in row_offsets.iter().enumerate() {
        for (block, (offset, ks)) in k_blocks(lhs).enumerate() {
            // SAFETY: these elements lie in the row.
            masks[block * row_offsets.len() + row] =
                unsafe { nonzero(s, lhs.start.add(row_offset + offset), ks.len()) };
        }
    }
}

/// A bit for each of `len` readable elements, up to [`KC`], that is not zero.
#[inline(always)]
unsafe fn nonzero<S: Simd>(s: S, start: *const f32, len: usize) -> u64 {
    let mut zeros = 0;
    // SAFETY: no element past `len` is read.
    unsafe {
        if len == KC {
            for vector in 0..KC / S::LANES {
                let values = s.read(start.add(vector * S::LANES));
                zeros |= u64::from(s.mask_bits(values.eq(s.zero()))) << (vector * S::LANES);
            }
            return !zeros;
        }
        for first in (0..len).step_by(S::LANES) {
            let values = s.read_up_to(start.add(first), S::LANES.min(len - first));
            zeros |= u64::from(s.mask_bits(values.eq(s.zero()))) << first;
        }
    }
    !zeros & ((1 << len) - 1)
}
