//! How a product is cut: into parts for the threads, and into blocks for the cache.
//!
//! The depth is never shared between threads, nor cut by their number, so results do not depend on it.

use std::ops::Range;
use std::ptr;

use super::epilogue::Target;
use super::matrix::Matrix;
use super::pack::{copy_to_rows, pack_here};
use super::tile::{Block, Left, Right, TILE_ROWS, Widths};
use crate::cache::l2_floats;
use crate::scratch::with_scratch;
use crate::threads::{free_threads, parallel_for, share};

/// Multiply-adds that are worth handing to another thread.
pub(crate) const MIN_TASK_PRODUCTS: usize = 1 << 17;

/// Enough rows to repay fetching, or packing, the right operand again.
const MIN_BLOCK_ROWS: usize = 43 * TILE_ROWS;

/// `range` in nearly equal pieces of about `most`, all but the last a multiple of `unit` long.
pub(crate) fn pieces(
    range: Range<usize>,
    most: usize,
    unit: usize,
) -> impl Iterator<Item = Range<usize>> {
    let count = range.len().div_ceil(unit).div_ceil((most / unit).max(1));
    (0..count).map(move |index| piece(&range, unit, count, index))
}

/// Piece `index` of `range` cut into `count`, at multiples of `unit`.
pub(crate) fn piece(range: &Range<usize>, unit: usize, count: usize, index: usize) -> Range<usize> {
    let units = share(range.len().div_ceil(unit), count, index);
    range.start + units.start * unit..range.end.min(range.start + units.end * unit)
}

/// Calls `task` in parallel with rows and columns that cover a result.
///
/// Each part reads all of one operand, so the cut goes through the larger. `tasks_per_thread` is one
/// where a part has much to set up.
pub(crate) fn for_parts(
    [rows, columns]: [usize; 2],
    depth: usize,
    tasks_per_thread: usize,
    task: &(dyn Fn(Range<usize>, Range<usize>) + Sync),
) {
    let most = (rows.max(TILE_ROWS) * columns).saturating_mul(depth) / MIN_TASK_PRODUCTS;
    let threads = if most < 2 { 1 } else { free_threads().min(most) };
    if threads == 1 {
        return task(0..rows, 0..columns);
    }
    let width = Widths::current().panel;
    let (strips, panels) = (rows.div_ceil(TILE_ROWS), columns.div_ceil(width));
    let tasks = (most / threads).min(tasks_per_thread) * threads;
    let (row_parts, column_parts) = if rows >= columns {
        let row_parts = strips.min(tasks);
        (row_parts, panels.min(threads.div_ceil(row_parts)))
    } else {
        let column_parts = panels.min(tasks);
        (strips.min(if column_parts % threads == 0 { 1 } else { threads }), column_parts)
    };
    parallel_for(row_parts * column_parts, |index| {
        let rows = piece(&(0..rows), TILE_ROWS, row_parts, index % row_parts);
        task(rows, piece(&(0..columns), width, column_parts, index / row_parts));
    });
}

/// The elements of the right operand in one block. The next block, and the rows that stream past,
/// need room beside it.
fn block_floats() -> usize {
    l2_floats() / 4
}

/// Multiplies `rows` of `left` by `columns` of a packed matrix, on this thread.
///
/// # Safety
/// `columns` starts at a panel, and ends at one or with the matrix. The rest is as for
/// [`Block::multiply`], with `target` at row and column zero.
pub(crate) unsafe fn multiply_packed(
    left: Left,
    packed: &[f32],
    rows: Range<usize>,
    columns: Range<usize>,
    target: &Target,
) {
    let (depth, width, budget) = (left.depth(), Widths::current().panel, block_floats());
    // Only a panel that is too large alone is cut in depth: between runs, or else inside the one.
    let depth_unit = if left.runs.len() > 1 { left.run_len } else { 1 };
    for rows in pieces(rows, MIN_BLOCK_ROWS.max(budget / depth), TILE_ROWS) {
        for columns in pieces(columns.clone(), budget / depth, width) {
            for part in pieces(0..depth, budget / width, depth_unit) {
                let left = if left.runs.len() > 1 {
                    Left {
                        runs: &left.runs[part.start / depth_unit..part.end / depth_unit],
                        ..left
                    }
                } else {
                    Left { start: left.start.wrapping_add(part.start), run_len: part.len(), ..left }
                };
                let panels = &packed[columns.start * depth..];
                let rest = &panels[part.end * columns.len()..];
                let block = Block {
                    left,
                    right: Right::Packed { start: panels.as_ptr(), depth, first_row: part.start },
                    target: target
                        .at(0, columns.start)
                        .for_partial_sum(part.start == 0, part.end == depth),
                    rows: rows.clone(),
                    columns: columns.len(),
                    upcoming: &rest[..rest.len().min(part.len() * columns.len())],
                };
                // SAFETY: the block is a part of what the caller vouches for.
                unsafe { block.multiply() };
            }
        }
    }
}

/// Calls `work` with blocks of the rows of `a` made contiguous, and with their range.
pub(super) fn with_contiguous_rows(a: Matrix, work: &mut dyn FnMut(Left, Range<usize>)) {
    if a.column_stride == 1 {
        return work(Left::matrix(a.data.as_ptr(), a.row_stride, a.columns), 0..a.rows);
    }
    let most = (2 * l2_floats() / a.columns).max(TILE_ROWS);
    for rows in pieces(0..a.rows, most, TILE_ROWS) {
        with_scratch(rows.len() * a.columns, |copy| {
            copy_to_rows(a.part(rows.clone(), 0..a.columns), copy, a.columns);
            work(Left::matrix(copy.as_ptr(), a.columns, a.columns), rows);
        });
    }
}

/// Multiplies on this thread, packing a block of `b` at a time, or not at all if `in_place`.
///
/// # Safety
/// The operands are not empty, and `target` covers their product and is this call's alone.
pub(super) unsafe fn multiply_unpacked(a: Matrix, b: Matrix, in_place: bool, target: &Target) {
    let Widths { lanes, panel: width } = Widths::current();
    let (depth, budget) = (a.columns, block_floats());
    // In place, the processor follows only so many rows of `b` at once.
    let most_depth = if in_place { 16 } else { (budget / width).min(1024) };
    for part in pieces(0..depth, most_depth, 1) {
        let target = target.for_partial_sum(part.start == 0, part.end == depth);
        with_contiguous_rows(a.part(0..a.rows, part.clone()), &mut |left, rows| {
            let multiply = |right, columns: Range<usize>, upcoming| {
                let target = target.at(rows.start, columns.start);
                let block = Block {
                    left,
                    right,
                    target,
                    rows: 0..rows.len(),
                    columns: columns.len(),
                    upcoming,
                };
                // SAFETY: the block is a part of the product, and `right` holds its columns.
                unsafe { block.multiply() };
            };
            let unpacked = if in_place { b.columns / lanes * lanes } else { 0 };
            if unpacked > 0 {
                let start = b.data[part.start * b.row_stride..].as_ptr();
                multiply(
                    Right::InPlace { start, row_stride: b.row_stride },
                    0..unpacked,
                    ptr::from_ref(&b.data[..0]),
                );
            }
            for columns in pieces(unpacked..b.columns, budget / part.len(), width) {
                with_scratch(part.len() * columns.len().next_multiple_of(lanes), |packed| {
                    pack_here(b.part(part.clone(), columns.clone()), packed);
                    let right =
                        Right::Packed { start: packed.as_ptr(), depth: part.len(), first_row: 0 };
                    // Of a dense transposed matrix, the next block is what follows in memory.
                    let dense = b.row_stride == 1 && b.column_stride == part.len();
                    let rest = b
                        .data
                        .get(columns.end * b.column_stride..)
                        .filter(|_| dense)
                        .unwrap_or(&packed[..0]);
                    multiply(right, columns, &rest[..rest.len().min(packed.len())]);
                });
            }
        });
    }
}
