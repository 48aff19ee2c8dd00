//! The loops that cover a block with tiles, which BLIS calls the macrokernel.
//!
//! A strip of `A` stays in the first-level cache while the panels of the block pass by from the
//! second, so `C` is written in order. For each tile, each step along K broadcasts one element from
//! each row of the strip, and multiplies it with one row of the panel.
//!
//! The loop is compiled for every height and width of a tile, and once more for *simple* blocks.
//! A tile with a K of 16 takes only a hundred cycles, and allowing for any runs, widths and epilogue
//! would add a sixth to that.

use std::ops::Range;

use crate::microkernel::{MAX_MR, MAX_VECTORS, Microkernel, Output, Tile};
use crate::operands::{Lhs, Prefetcher, Rhs};

/// Steps along K in one iteration of the inner loop. They share its bookkeeping, which matters most
/// when another thread shares the core.
const UNROLL: usize = 4;

/// A product whose right operand fits the cache.
pub(crate) struct Block<'a, K: Microkernel, O> {
    pub(crate) kernel: K,
    pub(crate) lhs: Lhs<'a, K::Lhs>,
    pub(crate) rhs: Rhs<K::Rhs>,
    pub(crate) output: O,
    /// Rows of both the left operand and the output.
    pub(crate) rows: Range<usize>,
    pub(crate) n: usize,
    /// The part of `B` to prefetch, which the next block reads.
    pub(crate) next_block: *const [K::Rhs],
}

#[derive(Clone, Copy)]
struct Prefetchers {
    next_block: Prefetcher,
    next_strip: Prefetcher,
}

/// [`Block::tiles`] for one shape of tile.
type TileLoop<B> = unsafe fn(&B, Range<usize>, Range<usize>, &mut Prefetchers);

impl<K: Microkernel, O: Output<K>> Block<'_, K, O> {
    /// # Safety
    /// The block is not empty, the operands are readable and the output writable over it, and no
    /// other thread touches that part of the output.
    pub(crate) unsafe fn multiply(&self) {
        doppio_threads::cancellation_point(self.rows.len().saturating_mul(self.n * self.lhs.k()));
        let tile = K::TILE;
        let strips = self.rows.len().div_ceil(tile.mr);
        let iterations_per_strip = self.n.div_ceil(tile.nr) * (self.lhs.k() / UNROLL);
        let mut prefetchers = Prefetchers {
            next_block: Prefetcher::new(
                self.next_block.cast::<K::Rhs>(),
                self.next_block.len(),
                strips * iterations_per_strip,
            ),
            next_strip: Prefetcher::new(
                self.lhs.start,
                self.lhs.row_stride.saturating_mul(tile.mr),
                iterations_per_strip,
            ),
        };

        // Strips of nearly equal height all have enough sums in flight, as one thin strip would not.
        let height = self.rows.len() / strips;
        let taller_end = self.rows.start + self.rows.len() % strips * (height + 1);
        let whole_panels_end = self.n / tile.nr * tile.nr;
        for (rows, height) in
            [(self.rows.start..taller_end, height + 1), (taller_end..self.rows.end, height)]
        {
            for columns in [0..whole_panels_end, whole_panels_end..self.n] {
                if !rows.is_empty() && !columns.is_empty() {
                    let tiles = self.tile_loop(height, columns.len());
                    // SAFETY: the ranges are parts of the block, and whole tiles of that shape.
                    unsafe { tiles(self, rows.clone(), columns, &mut prefetchers) };
                }
            }
        }
    }

    fn is_simple(&self) -> bool {
        matches!(self.rhs, Rhs::Packed { .. })
            && self.lhs.runs.len() == 1
            && self.lhs.run_len >= UNROLL
            && self.output.is_simple()
    }

    /// The constant conditions keep the loops that a microkernel cannot use from being compiled.
    fn tile_loop(&self, height: usize, columns: usize) -> TileLoop<Self> {
        // The simple loop rounds differently, so the rows, which threads cut, must not decide.
        if const { O::MAY_BE_SIMPLE } && columns >= K::TILE.nr && self.is_simple() {
            return match () {
                () if const { K::TILE.vectors() == 1 } => Self::of_height::<1, true>(height),
                () if const { K::TILE.vectors() == 2 } => Self::of_height::<2, true>(height),
                () if const { K::TILE.vectors() == 3 } => Self::of_height::<3, true>(height),
                () => Self::of_height::<MAX_VECTORS, true>(height),
            };
        }
        match columns.min(K::TILE.nr).div_ceil(K::TILE.lanes) {
            2 if const { K::TILE.vectors() >= 2 } => Self::of_height::<2, false>(height),
            3 if const { K::TILE.vectors() >= 3 } => Self::of_height::<3, false>(height),
            4 if const { K::TILE.vectors() >= 4 } => Self::of_height::<MAX_VECTORS, false>(height),
            _ => Self::of_height::<1, false>(height),
        }
    }

    fn of_height<const V: usize, const SIMPLE: bool>(height: usize) -> TileLoop<Self> {
        match height {
            2 if const { K::TILE.mr >= 2 } => Self::tiles::<2, V, SIMPLE>,
            3 if const { K::TILE.mr >= 3 } => Self::tiles::<3, V, SIMPLE>,
            4 if const { K::TILE.mr >= 4 } => Self::tiles::<4, V, SIMPLE>,
            5 if const { K::TILE.mr >= 5 } => Self::tiles::<5, V, SIMPLE>,
            6 if const { K::TILE.mr >= 6 } => Self::tiles::<6, V, SIMPLE>,
            7 if const { K::TILE.mr >= 7 } => Self::tiles::<7, V, SIMPLE>,
            8 if const { K::TILE.mr >= 8 } => Self::tiles::<MAX_MR, V, SIMPLE>,
            _ => Self::tiles::<1, V, SIMPLE>,
        }
    }

    /// Covers a part of the block with tiles of `R` rows by `V` vectors.
    ///
    /// # Safety
    /// The rows are whole strips of the block, and the columns are panels of `V` vectors. `SIMPLE`
    /// needs a simple block and whole panels.
    unsafe fn tiles<const R: usize, const V: usize, const SIMPLE: bool>(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        prefetchers: &mut Prefetchers,
    ) {
        self.kernel.vectorize(
            #[inline(always)]
            || {
                // Local copies can stay in registers, since no store can change them.
                let kernel = self.kernel;
                let lhs = self.lhs;
                let mut prefetching = *prefetchers;
                let mut output = self.output.at(rows.start, columns.start);

                let width = V * K::TILE.lanes;
                let panels = self.rhs.panels(columns.start, width);
                let n = columns.len();
                let mut cursor = lhs.rows_from(rows.start);
                for _ in 0..rows.len() / R {
                    let mut strip = cursor.take_strip::<R>(&lhs);
                    prefetching.next_strip.restart_at(cursor.row);
                    if SIMPLE {
                        strip.iter_mut().for_each(|row| *row = row.wrapping_add(lhs.runs[0]));
                    }
                    let mut column = 0;
                    let mut panel = panels.first;
                    while column < n {
                        output.prefetch_tile(column, [R, width]);
                        // SAFETY: the caller vouches for the strip, the panel and the tile.
                        unsafe {
                            let mut sum = TileSum::<K, R, V> {
                                kernel,
                                strip,
                                panel_row: panel,
                                panel_row_stride: if SIMPLE { width } else { panels.row_stride },
                                tile: output.initial_tile::<R, V, SIMPLE>(kernel, column),
                            };
                            if SIMPLE {
                                std::hint::assert_unchecked(lhs.run_len >= UNROLL);
                                sum.add_run(0, lhs.run_len, &mut prefetching);
                            } else {
                                for &run in lhs.runs {
                                    sum.add_run(run, lhs.run_len, &mut prefetching);
                                }
                            }
                            if SIMPLE || column + width <= n {
                                output.finish_tile::<R, V, SIMPLE>(kernel, column, sum.tile);
                            } else {
                                let edge = output.at(0, column);
                                finish_edge(kernel, edge, { sum.tile }.as_flattened(), n - column);
                            }
                        }
                        column += width;
                        panel = panel.wrapping_add(panels.panel_stride);
                    }
                    output = output.at(R, 0);
                }
                *prefetchers = prefetching;
            },
        );
    }
}

/// A tile on its way along K.
struct TileSum<K: Microkernel, const R: usize, const V: usize> {
    kernel: K,
    strip: [*const K::Lhs; R],
    /// The next row of the panel.
    panel_row: *const K::Rhs,
    panel_row_stride: usize,
    tile: Tile<K, R, V>,
}

impl<K: Microkernel, const R: usize, const V: usize> TileSum<K, R, V> {
    /// Adds the products of `len` elements of each row of the strip, from `start` on.
    ///
    /// # Safety
    /// Those elements are readable, and so are as many more rows of the panel.
    #[inline(always)]
    unsafe fn add_run(&mut self, start: usize, len: usize, prefetchers: &mut Prefetchers) {
        let width = V * K::TILE.lanes;
        // Only the rows of a packed panel lie at offsets that the compiler knows.
        let unrolled = if self.panel_row_stride == width { len / UNROLL * UNROLL } else { 0 };
        let mut index = start;
        while index != start + unrolled {
            for step in 0..UNROLL {
                // SAFETY: the step lies in the run.
                unsafe { self.add_outer_product(index + step, self.panel_row.add(step * width)) };
            }
            prefetchers.next_block.advance();
            prefetchers.next_strip.advance();
            index += UNROLL;
            self.panel_row = self.panel_row.wrapping_add(UNROLL * width);
        }
        for index in start + unrolled..start + len {
            // SAFETY: these are the steps that remain.
            unsafe { self.add_outer_product(index, self.panel_row) };
            self.panel_row = self.panel_row.wrapping_add(self.panel_row_stride);
        }
    }

    /// Adds element `index` of each row of the strip, times the row of the panel at `b`.
    #[inline(always)]
    unsafe fn add_outer_product(&mut self, index: usize, b: *const K::Rhs) {
        for row in 0..R {
            for vector in 0..V {
                // SAFETY: the caller vouches for the elements and the row of the panel.
                self.tile[row][vector] = unsafe {
                    self.kernel.multiply_add(
                        self.strip[row].add(index),
                        b.add(vector * K::TILE.lanes),
                        self.tile[row][vector],
                    )
                };
            }
        }
    }
}

/// Stores a tile of `n` columns that ends inside a vector. All shapes of tile share it.
///
/// # Safety
/// The tile lies at the start of the output, and no other thread touches it.
#[inline(never)]
unsafe fn finish_edge<K: Microkernel, O: Output<K>>(
    kernel: K,
    output: O,
    tile: &[K::Sums],
    n: usize,
) {
    kernel.vectorize(
        #[inline(always)]
        || {
            let lanes = K::TILE.lanes;
            let mut row = 0;
            let mut column = 0;
            for &sums in tile {
                // SAFETY: the caller vouches for the tile.
                unsafe { output.finish_vector(kernel, row, column, sums, lanes.min(n - column)) };
                column += lanes;
                if column >= n {
                    row += 1;
                    column = 0;
                }
            }
        },
    );
}
