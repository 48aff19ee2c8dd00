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
use crate::threads::{TASKS_PER_THREAD, free_threads, parallel_for, share};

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
    // Most ranges are one piece, and small products feel each division.
    let whole = !range.is_empty() && range.len() <= most;
    let count = if whole { 1 } else { range.len().div_ceil(unit).div_ceil((most / unit).max(1)) };
    (0..count)
        .map(move |index| if whole { range.clone() } else { piece(&range, unit, count, index) })
}

/// Piece `index` of `range` cut into `count`, at multiples of `unit`.
pub(crate) fn piece(range: &Range<usize>, unit: usize, count: usize, index: usize) -> Range<usize> {
    let units = share(range.len().div_ceil(unit), count, index);
    range.start + units.start * unit..range.end.min(range.start + units.end * unit)
}

/// Whether the right operand of a product is packed already.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Packing {
    Done,
    /// Each part packs the columns that it uses.
    Pending,
}

/// Calls `task` in parallel with rows and columns that cover a result.
///
/// A cut between rows leaves each thread the rows that it wrote in the layer before, but has it read
/// the whole right operand, which takes enough rows to repay.
pub(crate) fn for_parts(
    [rows, columns]: [usize; 2],
    depth: usize,
    packing: Packing,
    task: &(dyn Fn(Range<usize>, Range<usize>) + Sync),
) {
    let most = (rows.max(TILE_ROWS) * columns).saturating_mul(depth) / MIN_TASK_PRODUCTS;
    let threads = if most < 2 { 1 } else { free_threads().min(most) };
    if threads == 1 {
        return task(0..rows, 0..columns);
    }
    let width = Widths::current().panel;
    let (strips, panels) = (rows.div_ceil(TILE_ROWS), columns.div_ceil(width));
    let tasks = (most / threads).min(TASKS_PER_THREAD) * threads;
    let enough_rows = match packing {
        Packing::Pending => MIN_BLOCK_ROWS,
        Packing::Done if depth * columns > 2 * l2_floats() => 8 * TILE_ROWS,
        Packing::Done => 4 * TILE_ROWS,
    };
    let (row_parts, column_parts) = if rows >= columns.min(enough_rows * threads) {
        let row_parts = strips.min(if rows >= 2 * enough_rows * tasks { tasks } else { threads });
        (row_parts, panels.min(threads.div_ceil(row_parts)))
    } else if panels < 2 * threads && panels % threads != 0 && strips >= threads {
        (threads, panels)
    } else {
        (1, panels.min(if packing == Packing::Done { tasks } else { threads }))
    };
    parallel_for(row_parts * column_parts, |index| {
        task(
            share(rows, row_parts, index % row_parts),
            piece(&(0..columns), width, column_parts, index / row_parts),
        );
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
    let most_depth = match (in_place, b.column_stride) {
        // The processor follows only so many rows of `b` at once.
        (true, _) => 16,
        // A shallow block is wide, and so read in long stretches.
        (false, 1) => 256,
        (false, _) => (budget / width).min(1024),
    };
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
