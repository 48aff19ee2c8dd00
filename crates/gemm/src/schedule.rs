//! How a product is shared between threads.
//!
//! `C` is cut into a grid of parts, along M and N. K is never shared, so the results do not depend on
//! the number of threads. A cut along M leaves each thread the rows that it wrote in the layer before,
//! but has every thread read all of `B`, which takes enough rows to repay.

use std::ops::Range;

use doppio_simd::cache::l2_floats;
use doppio_threads::{TASKS_PER_THREAD, free_threads, parallel_for, piece, share};

use crate::driver::MIN_BLOCK_STRIPS;
use crate::float::tile_shape;
use crate::microkernel::TileShape;

/// Multiply-adds that are worth handing to another thread.
pub const MIN_TASK_PRODUCTS: usize = 1 << 17;

/// Whether the right operand of a product is packed already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// The parts only read it.
    Done,
    /// Each part packs the columns that it uses.
    Pending,
}

/// What a thread does with some rows and columns of `C`.
pub(crate) type PartTask<'a> = dyn Fn(Range<usize>, Range<usize>) + Sync + 'a;

/// Calls `task` in parallel with rows and columns that cover a result. The columns are whole panels.
pub fn for_parts([m, n]: [usize; 2], k: usize, packing: Packing, task: &PartTask) {
    let tile = tile_shape();
    let max_tasks = (m.max(tile.mr) * n).saturating_mul(k) / MIN_TASK_PRODUCTS;
    let threads = if max_tasks < 2 { 1 } else { free_threads().min(max_tasks) };
    if threads == 1 {
        return task(0..m, 0..n);
    }
    for_grid([m, n], choose_grid([m, n, k], tile, packing, [threads, max_tasks]), tile.nr, task);
}

/// How many parts to make along M and along N.
fn choose_grid(
    [m, n, k]: [usize; 3],
    TileShape { mr, nr, .. }: TileShape,
    packing: Packing,
    [threads, max_tasks]: [usize; 2],
) -> [usize; 2] {
    let strips = m.div_ceil(mr);
    let panels = n.div_ceil(nr);
    let tasks = (max_tasks / threads).min(TASKS_PER_THREAD) * threads;
    let enough_rows = match packing {
        Packing::Pending => MIN_BLOCK_STRIPS * mr,
        Packing::Done if k * n > 2 * l2_floats() => 8 * mr,
        Packing::Done => 4 * mr,
    };
    if m >= n.min(enough_rows * threads) {
        let row_parts = strips.min(if m >= 2 * enough_rows * tasks { tasks } else { threads });
        [row_parts, panels.min(threads.div_ceil(row_parts))]
    } else if panels < 4 * threads && panels % threads != 0 {
        // Whole panels would leave threads idle, so the rows are cut as little as evens that out.
        let span = |parts: usize| (parts * panels).div_ceil(threads) * (m.div_ceil(parts) + mr / 2);
        [(1..=strips.min(threads)).min_by_key(|&parts| span(parts)).unwrap_or(1), panels]
    } else {
        [1, panels.min(if packing == Packing::Done { tasks } else { threads })]
    }
}

/// Calls `task` in parallel with each cell of a grid, whose columns are cut at multiples of `unit`.
pub(crate) fn for_grid(
    [m, n]: [usize; 2],
    [row_parts, column_parts]: [usize; 2],
    unit: usize,
    task: &PartTask,
) {
    parallel_for(row_parts * column_parts, |index| {
        let rows = share(m, row_parts, index % row_parts);
        let columns = piece(&(0..n), unit, column_parts, index / row_parts);
        task(rows, columns);
    });
}

#[cfg(test)]
mod tests {
    use super::{MIN_TASK_PRODUCTS, Packing, TileShape, choose_grid};

    #[test]
    fn layers_of_one_sample_keep_many_threads_busy() {
        let layers =
            [[128, 768, 768], [197, 3072, 768], [49, 512, 4608], [196, 256, 1024], [3136, 64, 256]];
        for tile in [TileShape::new(6, 64, 16), TileShape::new(6, 16, 8)] {
            for threads in [2, 3, 16, 24, 48, 64] {
                for sizes @ [m, n, k] in layers {
                    let limits = [threads, m * n * k / MIN_TASK_PRODUCTS];
                    let [rows, columns] = choose_grid(sizes, tile, Packing::Done, limits);
                    let largest =
                        m.div_ceil(rows) * n.div_ceil(tile.nr).div_ceil(columns) * tile.nr;
                    let span = (rows * columns).div_ceil(threads) * largest;
                    let busy = (m * n) as f64 / (span * threads) as f64;
                    assert!(
                        busy > 0.7,
                        "{sizes:?} on {threads} threads: {busy} in {rows} by {columns}"
                    );
                }
            }
        }
    }
}
