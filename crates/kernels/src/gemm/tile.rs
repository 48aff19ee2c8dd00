//! The one inner loop behind products and convolutions.
//!
//! A tile of the result, six rows by one panel, stays in registers. Each step broadcasts an element
//! from each row of the left operand, where it lies, and multiplies it with a row of the panel.

use std::ops::Range;

use super::epilogue::Target;
use crate::simd::{Floats, MAX_LANES, Simd, dispatch, outlined, prefetch};

pub(crate) const TILE_ROWS: usize = 6;
const MAX_VECTORS: usize = 4;
const LINE_FLOATS: usize = 16;

const fn panel_vectors<S: Simd>() -> usize {
    S::REGISTERS / 8
}

/// The widths that packed data follows on this processor.
#[derive(Clone, Copy)]
pub(crate) struct Widths {
    pub(crate) lanes: usize,
    /// Columns in a whole panel. The last one is as many whole vectors as it needs.
    pub(crate) panel: usize,
}

impl Widths {
    pub(crate) fn current() -> Self {
        fn of<S: Simd>(_: S) -> Widths {
            Widths { lanes: S::LANES, panel: S::LANES * panel_vectors::<S>() }
        }
        dispatch!(|s| of(s))
    }
}

/// The left operand. Its rows come in lines, as the pixels of an image do, and each is made of runs,
/// as the pixels under a filter are. A plain matrix has one line, and one run a row.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a> {
    pub(crate) start: *const f32,
    pub(crate) row_step: usize,
    pub(crate) line_rows: usize,
    pub(crate) line_step: usize,
    /// Where each run starts, from the start of its row.
    pub(crate) runs: &'a [usize],
    pub(crate) run_len: usize,
}

// SAFETY: a left operand is only read.
unsafe impl Sync for Left<'_> {}

impl Left<'_> {
    pub(crate) fn matrix(start: *const f32, row_step: usize, depth: usize) -> Self {
        Self { start, row_step, line_rows: usize::MAX, line_step: 0, runs: &[0], run_len: depth }
    }

    pub(crate) fn depth(&self) -> usize {
        self.runs.len() * self.run_len
    }
}

/// The right operand.
#[derive(Clone, Copy)]
pub(crate) enum Right {
    /// Panels of `depth` rows each, of which those from `first_row` on are used.
    Packed { start: *const f32, depth: usize, first_row: usize },
    /// A matrix where it lies, of whole vectors.
    InPlace { start: *const f32, row_stride: usize },
}

impl Right {
    /// The address of the panel at `column`, and the step between its rows.
    #[inline(always)]
    fn panel(&self, column: usize, width: usize) -> (*const f32, usize) {
        match *self {
            Self::Packed { start, depth, first_row } => {
                (start.wrapping_add(column * depth + first_row * width), width)
            }
            Self::InPlace { start, row_stride } => (start.wrapping_add(column), row_stride),
        }
    }
}

/// A product whose right operand fits the cache.
pub(crate) struct Block<'a> {
    pub(crate) left: Left<'a>,
    pub(crate) right: Right,
    pub(crate) target: Target,
    /// Rows of both the left operand and the target.
    pub(crate) rows: Range<usize>,
    pub(crate) columns: usize,
    /// What the next block reads. Fetching it a little at each step hides the wait for memory.
    pub(crate) upcoming: *const [f32],
}

/// The position and pace, in bytes, of the fetching of [`Block::upcoming`].
#[derive(Clone, Copy)]
struct Ahead {
    address: *const u8,
    step: usize,
}

impl Block<'_> {
    /// # Safety
    /// The block is not empty, the operands are readable and the target writable over its rows,
    /// columns and depth, and no other thread touches that part of the target.
    pub(crate) unsafe fn multiply(&self) {
        // SAFETY: the contract is the same.
        dispatch!(|s| unsafe { self.multiply_with(s) });
    }

    #[inline(always)]
    unsafe fn multiply_with<S: Simd>(&self, s: S) {
        let width = S::LANES * panel_vectors::<S>();
        let (whole, strips) = (self.columns / width * width, self.rows.len().div_ceil(TILE_ROWS));
        let steps = strips * self.columns.div_ceil(width) * self.left.depth();
        let step = (self.upcoming.len() * size_of::<f32>()).div_ceil(steps).min(64);
        let mut ahead = Ahead { address: self.upcoming.cast(), step };

        // Strips of nearly equal height all have enough sums in flight, as one thin strip would not.
        let height = self.rows.len() / strips;
        let split = self.rows.start + self.rows.len() % strips * (height + 1);
        for (rows, height) in [(self.rows.start..split, height + 1), (split..self.rows.end, height)]
        {
            for columns in [0..whole, whole..self.columns] {
                if rows.is_empty() || columns.is_empty() {
                    continue;
                }
                let vectors = columns.len().min(width).div_ceil(S::LANES);
                let tiles = match vectors {
                    1 => Self::tiles_of_height::<S, 1>(height),
                    3 if const { panel_vectors::<S>() > 2 } => {
                        Self::tiles_of_height::<S, 3>(height)
                    }
                    4 if const { panel_vectors::<S>() > 2 } => {
                        Self::tiles_of_height::<S, 4>(height)
                    }
                    _ => Self::tiles_of_height::<S, 2>(height),
                };
                // SAFETY: the ranges are parts of the block, and whole tiles of that shape.
                unsafe { tiles(self, s, rows.clone(), columns, &mut ahead) };
            }
        }
    }

    fn tiles_of_height<S: Simd, const V: usize>(height: usize) -> Tiles<Self, S> {
        match height {
            1 => Self::tiles::<S, 1, V>,
            2 => Self::tiles::<S, 2, V>,
            3 => Self::tiles::<S, 3, V>,
            4 => Self::tiles::<S, 4, V>,
            5 => Self::tiles::<S, 5, V>,
            _ => Self::tiles::<S, TILE_ROWS, V>,
        }
    }

    /// Covers a part of the block with tiles of `R` rows by `V` vectors, strip after strip, so that
    /// the left operand's rows stay in the first-level cache and the result is written in order.
    unsafe fn tiles<S: Simd, const R: usize, const V: usize>(
        &self,
        s: S,
        rows: Range<usize>,
        columns: Range<usize>,
        ahead: &mut Ahead,
    ) {
        // SAFETY: the caller vouches for the rows and columns.
        outlined!(s, unsafe {
            let (left, target, width) = (&self.left, &self.target, V * S::LANES);
            let mut line = left.start.wrapping_add(rows.start / left.line_rows * left.line_step);
            let mut in_line = rows.start % left.line_rows;
            let mut row = rows.start;
            while row < rows.end {
                let mut starts = [line; R];
                for start in &mut starts {
                    *start = line.wrapping_add(in_line * left.row_step);
                    in_line += 1;
                    if in_line == left.line_rows {
                        (line, in_line) = (line.wrapping_add(left.line_step), 0);
                    }
                }
                let mut column = columns.start;
                while column < columns.end {
                    prefetch_tile(target.out, target.stride, [row, column], [R, width]);
                    if !target.residual.is_null() {
                        prefetch_tile(
                            target.residual,
                            target.residual_stride,
                            [row, column],
                            [R, width],
                        );
                    }
                    let tile = sum_tile::<S, R, V>(
                        s,
                        left,
                        starts,
                        self.right.panel(column, width),
                        ahead,
                    );
                    if column + width <= columns.end {
                        target.store_tile(s, row, column, tile);
                    } else {
                        let mut spilled = [[0.0; MAX_VECTORS * MAX_LANES]; R];
                        for r in 0..R {
                            for v in 0..V {
                                tile[r][v].store(&mut spilled[r][v * S::LANES..]);
                            }
                        }
                        store_ragged(s, &target.at(row, column), &spilled, columns.end - column);
                    }
                    column += width;
                }
                row += R;
            }
        });
    }
}

type Tiles<B, S> = unsafe fn(&B, S, Range<usize>, Range<usize>, &mut Ahead);

#[inline(always)]
fn prefetch_tile(
    start: *const f32,
    stride: usize,
    [row, column]: [usize; 2],
    [rows, columns]: [usize; 2],
) {
    for row in row..row + rows {
        for line in 0..columns.div_ceil(LINE_FLOATS) {
            prefetch(start.wrapping_add(row * stride + column + line * LINE_FLOATS));
        }
    }
}

#[inline(always)]
unsafe fn sum_tile<S: Simd, const R: usize, const V: usize>(
    s: S,
    left: &Left,
    starts: [*const f32; R],
    (mut panel, panel_step): (*const f32, usize),
    ahead: &mut Ahead,
) -> [[S::F32; V]; R] {
    let mut tile = [[s.zero(); V]; R];
    let Ahead { mut address, step } = *ahead;
    for &run in left.runs {
        for index in run..run + left.run_len {
            let mut factors = [s.zero(); V];
            for (v, factor) in factors.iter_mut().enumerate() {
                // SAFETY: the panel has a row of `V` vectors for each element of the runs.
                *factor = unsafe { s.read(panel.add(v * S::LANES)) };
            }
            for (sums, start) in tile.iter_mut().zip(starts) {
                // SAFETY: the runs of every row are readable.
                let element = s.splat(unsafe { *start.add(index) });
                for (sum, factor) in sums.iter_mut().zip(factors) {
                    *sum = element.mul_add(factor, *sum);
                }
            }
            prefetch(address);
            (panel, address) = (panel.wrapping_add(panel_step), address.wrapping_add(step));
        }
    }
    ahead.address = address;
    tile
}

/// Stores a tile that ends inside a vector. All tile shapes share it.
#[inline(never)]
unsafe fn store_ragged<S: Simd>(
    s: S,
    target: &Target,
    tile: &[[f32; MAX_VECTORS * MAX_LANES]],
    columns: usize,
) {
    outlined!(
        s,
        for (row, values) in tile.iter().enumerate() {
            for column in (0..columns).step_by(S::LANES) {
                let count = S::LANES.min(columns - column);
                // SAFETY: the caller vouches for the tile's rows and `columns` columns.
                unsafe { target.store(s, row, column, s.load(&values[column..]), count) };
            }
        }
    );
}
