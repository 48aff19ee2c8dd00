//! Packing of the right operand into panels.
//!
//! A panel holds a few vectors of every row, row after row, so the inner loop reads it in order.

use super::matrix::Matrix;
use super::tile::{Widths, panel_vectors};
use crate::cache::LINE_FLOATS;
use crate::simd::{Floats, Simd, dispatch, prefetch};
use crate::threads::parallel_chunks;
use crate::transpose::transpose_raw;

const MIN_TASK_ELEMENTS: usize = 1 << 15;

/// The length of a packed matrix of `rows` by `columns`, in this process.
pub fn packed_len(rows: usize, columns: usize) -> usize {
    let lanes = Widths::current().lanes;
    columns.div_ceil(lanes).saturating_mul(lanes).saturating_mul(rows)
}

/// Packs the right operand of [`gemm_packed`](super::gemm_packed) into [`packed_len`] elements,
/// which are best aligned to 64 bytes. The layout depends on the processor: do not save it.
pub fn pack(b: Matrix, packed: &mut [f32]) {
    assert_eq!(packed.len(), packed_len(b.rows, b.columns), "wrong length for a packed matrix");
    if packed.is_empty() {
        return;
    }
    let width = Widths::current().panel;
    let panel_len = width * b.rows;
    parallel_chunks(packed, panel_len, MIN_TASK_ELEMENTS.div_ceil(panel_len), |first, panels| {
        let columns = first * width..b.columns.min(first * width + panels.len() / b.rows);
        pack_here(b.part(0..b.rows, columns), panels);
    });
}

/// [`pack`] on this thread, into a buffer that may be longer.
pub(super) fn pack_here(b: Matrix, packed: &mut [f32]) {
    let Widths { lanes, panel: full_width } = Widths::current();
    let packed = &mut packed[..b.rows * b.columns.next_multiple_of(lanes)];
    let whole = if b.column_stride == 1 { b.columns / full_width * full_width } else { 0 };
    if whole > 0 {
        dispatch!(|s| copy_whole_panels(s, b.part(0..b.rows, 0..whole), packed));
    }
    for first in (whole..b.columns).step_by(full_width) {
        let b = b.part(0..b.rows, first..b.columns.min(first + full_width));
        let width = b.columns.next_multiple_of(lanes);
        let panel = &mut packed[first * b.rows..][..width * b.rows];
        if b.column_stride == 1 {
            dispatch!(|s| copy_last_panel(s, b, panel, width));
        } else {
            if width > b.columns {
                panel.fill(0.0);
            }
            copy_to_rows(b, panel, width);
        }
    }
}

/// Reads a few rows at a time in order, since a walk down a column defeats the caches.
#[inline(always)]
fn copy_whole_panels<S: Simd>(s: S, b: Matrix, packed: &mut [f32]) {
    const BAND: usize = 4;
    let width = S::LANES * panel_vectors::<S>();
    assert!(b.columns.is_multiple_of(width) && packed.len() >= b.rows * b.columns);
    for top in (0..b.rows).step_by(BAND) {
        for column in (0..b.columns).step_by(width) {
            for row in top..b.rows.min(top + BAND) {
                // SAFETY: a matrix lies within its data, and the panels were just measured.
                unsafe {
                    let from = b.data.as_ptr().add(row * b.row_stride + column);
                    let to = packed.as_mut_ptr().add(column * b.rows + row * width);
                    for lane in (0..width).step_by(S::LANES) {
                        if lane % LINE_FLOATS == 0 {
                            prefetch(from.wrapping_add(2 * BAND * b.row_stride + lane));
                        }
                        s.read(from.add(lane)).write(to.add(lane));
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn copy_last_panel<S: Simd>(s: S, b: Matrix, panel: &mut [f32], width: usize) {
    for (row, to) in panel.chunks_exact_mut(width).enumerate() {
        let from = &b.data[row * b.row_stride..][..b.columns];
        for lane in (0..width).step_by(S::LANES) {
            s.load_partial(&from[lane..]).store(&mut to[lane..]);
        }
    }
}

/// Copies a matrix whose rows are not contiguous into rows that are, `stride` apart.
pub(super) fn copy_to_rows(matrix: Matrix, to: &mut [f32], stride: usize) {
    let Matrix { data, rows, columns, row_stride, column_stride } = matrix;
    assert!(stride >= columns && to.len() >= rows * stride);
    if row_stride == 1 {
        // SAFETY: a matrix lies within its data, and the destination was just measured.
        return unsafe {
            transpose_raw(data.as_ptr(), column_stride, columns, rows, to.as_mut_ptr(), stride)
        };
    }
    for (row, to) in to.chunks_exact_mut(stride).take(rows).enumerate() {
        for (column, to) in to[..columns].iter_mut().enumerate() {
            *to = matrix.at(row, column);
        }
    }
}
