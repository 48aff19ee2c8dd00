//! Cutting a range into parts of nearly equal length.

use std::ops::Range;

/// Part `index` of `0..len` cut into `parts` that differ in length by at most one. The longer
/// ones are spread evenly, so that runs of parts are balanced too.
#[inline]
pub fn share(len: usize, parts: usize, index: usize) -> Range<usize> {
    let each = len / parts;
    let longer = len % parts;
    let start = |index: usize| index * each + index * longer / parts;
    start(index)..start(index + 1)
}

/// Piece `index` of `range` cut into `count`, at multiples of `unit`.
#[inline]
pub fn piece(range: &Range<usize>, unit: usize, count: usize, index: usize) -> Range<usize> {
    let units = share(range.len().div_ceil(unit), count, index);
    range.start + units.start * unit..range.end.min(range.start + units.end * unit)
}

/// `range` in nearly equal pieces of about `max_len` or less, all but the last a multiple of `unit` long.
#[inline]
pub fn pieces(
    range: Range<usize>,
    max_len: usize,
    unit: usize,
) -> impl Iterator<Item = Range<usize>> {
    // Most ranges are one piece, and small products feel each division.
    let whole = !range.is_empty() && range.len() <= max_len;
    let count =
        if whole { 1 } else { range.len().div_ceil(unit).div_ceil((max_len / unit).max(1)) };
    (0..count)
        .map(move |index| if whole { range.clone() } else { piece(&range, unit, count, index) })
}
