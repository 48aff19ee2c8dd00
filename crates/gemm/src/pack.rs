//! Packing of the right operand into panels.
//!
//! A panel holds NR columns of every row, row after row, so the inner loop reads it in order. The
//! last panel is as many whole vectors wide as it needs, and is filled up with zeros.

use std::ops::Range;

use doppio_simd::cache::{LINE_FLOATS, l2_floats};
use doppio_simd::{Floats, Simd, dispatch, prefetch};
use doppio_threads::{min_task_rows, parallel_chunks, pieces, with_scratch};

use crate::float::{FloatKernel, tile_shape};
use crate::matrix::Matrix;
use crate::microkernel::{Microkernel, TileShape};
use crate::operands::Lhs;
use crate::transpose::transpose_raw;

/// The length of a packed matrix of `k` rows by `n` columns, in this process.
#[inline]
pub fn packed_len(k: usize, n: usize) -> usize {
    let lanes = tile_shape().lanes;
    n.div_ceil(lanes).saturating_mul(lanes).saturating_mul(k)
}

/// Packs the right operand of [`gemm_packed`](crate::gemm_packed) into [`packed_len`] elements,
/// which are best aligned to 64 bytes. The layout depends on the processor: do not save it.
pub fn pack(b: Matrix, packed: &mut [f32]) {
    pack_in_parts(b, packed, &pack_on_this_thread);
}

/// Shares the panels between the threads. `pack_part` gets some columns of `b`, and their panels.
pub(crate) fn pack_in_parts<T: Send>(
    b: Matrix,
    packed: &mut [T],
    pack_part: &(dyn Fn(Matrix, &mut [T]) + Sync),
) {
    assert_eq!(packed.len(), packed_len(b.rows, b.columns), "wrong length for a packed matrix");
    if packed.is_empty() {
        return;
    }
    let nr = tile_shape().nr;
    let panel_len = nr * b.rows;
    parallel_chunks(packed, panel_len, min_task_rows(panel_len), |first, panels| {
        let columns = first * nr..b.columns.min(first * nr + panels.len() / b.rows);
        pack_part(b.part(0..b.rows, columns), panels);
    });
}

/// [`pack`] on this thread, into a buffer that may be longer.
pub(crate) fn pack_on_this_thread(b: Matrix, packed: &mut [f32]) {
    let TileShape { nr, lanes, .. } = tile_shape();
    let packed = &mut packed[..b.rows * b.columns.next_multiple_of(lanes)];
    let whole = if b.column_stride == 1 { b.columns / nr * nr } else { 0 };
    if whole > 0 {
        dispatch!(|s| copy_whole_panels(s, b.part(0..b.rows, 0..whole), packed));
    }
    for first in (whole..b.columns).step_by(nr) {
        let b = b.part(0..b.rows, first..b.columns.min(first + nr));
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
    let nr = FloatKernel::<S>::TILE.nr;
    assert!(b.columns.is_multiple_of(nr) && packed.len() >= b.rows * b.columns);
    for top in (0..b.rows).step_by(BAND) {
        for column in (0..b.columns).step_by(nr) {
            for row in top..b.rows.min(top + BAND) {
                // SAFETY: a matrix lies within its data, and the panels were just measured.
                unsafe {
                    let from = b.data.as_ptr().add(row * b.row_stride + column);
                    let to = packed.as_mut_ptr().add(column * b.rows + row * nr);
                    for lane in (0..nr).step_by(S::LANES) {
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
fn copy_to_rows(matrix: Matrix, to: &mut [f32], stride: usize) {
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

/// Calls `work` with blocks of the rows of `a` made contiguous, and with their range.
pub(crate) fn with_contiguous_rows(a: Matrix, work: &mut dyn FnMut(Lhs, Range<usize>)) {
    let k = a.columns;
    if a.column_stride == 1 {
        return work(Lhs::matrix(a.data.as_ptr(), a.row_stride, k), 0..a.rows);
    }
    let mr = tile_shape().mr;
    let mc = (2 * l2_floats() / k).max(mr);
    for rows in pieces(0..a.rows, mc, mr) {
        with_scratch(rows.len() * k, |copy| {
            copy_to_rows(a.part(rows.clone(), 0..k), copy, k);
            work(Lhs::matrix(copy.as_ptr(), k, k), rows);
        });
    }
}
