//! The one inner loop behind products and convolutions.
//!
//! A tile of the result, six rows by one panel, stays in registers. Each step broadcasts an element
//! from each row of the left operand, where it lies, and multiplies it with a row of the panel.

use std::ops::Range;

use super::epilogue::Target;
pub(super) use super::operands::Ahead;
pub(crate) use super::operands::{Left, Right};
use crate::simd::{Floats, Simd, dispatch, outlined};

pub(crate) const TILE_ROWS: usize = 6;
/// Steps in one turn of the inner loop. They share its bookkeeping, which matters most when another
/// thread shares the core.
pub(super) const TURN: usize = 4;

pub(super) const fn panel_vectors<S: Simd>() -> usize {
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
        let turns = self.columns.div_ceil(width) * (self.left.depth() / TURN);
        // The next block, and the next strip of the left operand.
        let mut ahead = [
            Ahead::new(self.upcoming.cast(), Ahead::pace(self.upcoming.len(), strips * turns)),
            Ahead::new(
                self.left.start,
                Ahead::pace(self.left.row_step.saturating_mul(TILE_ROWS), turns),
            ),
        ];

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
                // The two loops round differently, so the rows, which threads cut, must not decide.
                let lean = columns.len() >= width && self.is_lean();
                let tiles = match vectors {
                    _ if lean && const { panel_vectors::<S>() == 2 } => {
                        Self::lean_tiles_of_height::<S, 2>(height)
                    }
                    _ if lean && const { panel_vectors::<S>() == 4 } => {
                        Self::lean_tiles_of_height::<S, 4>(height)
                    }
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

    fn lean_tiles_of_height<S: Simd, const V: usize>(height: usize) -> Tiles<Self, S> {
        match height {
            1 => Self::lean_tiles::<S, 1, V>,
            2 => Self::lean_tiles::<S, 2, V>,
            3 => Self::lean_tiles::<S, 3, V>,
            4 => Self::lean_tiles::<S, 4, V>,
            5 => Self::lean_tiles::<S, 5, V>,
            _ => Self::lean_tiles::<S, TILE_ROWS, V>,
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
        ahead: &mut [Ahead; 2],
    ) {
        // SAFETY: the caller vouches for the rows and columns.
        outlined!(s, unsafe {
            let (left, target, width) = (&self.left, &self.target, V * S::LANES);
            let (first_panel, [row_step, panel_step]) = self.right.panels(columns.start, width);
            let mut cursor = left.cursor(rows.start);
            let mut fetching = *ahead;
            let mut row = rows.start;
            while row < rows.end {
                let starts = cursor.take_strip::<R>(left, &mut fetching[1]);
                let (mut column, mut panel) = (columns.start, first_panel);
                while column < columns.end {
                    target.prefetch(row, column, [R, width]);
                    let tile =
                        sum_tile::<S, R, V>(s, left, &starts, panel, row_step, &mut fetching);
                    if column + width <= columns.end {
                        target.store_tile(s, row, column, tile);
                    } else {
                        store_ragged(
                            s,
                            target,
                            [row, column],
                            { tile }.as_flattened(),
                            columns.end - column,
                        );
                    }
                    (column, panel) = (column + width, panel.wrapping_add(panel_step));
                }
                row += R;
            }
            *ahead = fetching;
        });
    }
}

type Tiles<B, S> = unsafe fn(&B, S, Range<usize>, Range<usize>, &mut [Ahead; 2]);

/// # Safety
/// The runs of each row are readable, and `panel` has a row of `V` vectors for each of their elements.
#[inline(always)]
unsafe fn sum_tile<S: Simd, const R: usize, const V: usize>(
    s: S,
    left: &Left,
    starts: &[*const f32; R],
    mut panel: *const f32,
    row_step: usize,
    ahead: &mut [Ahead; 2],
) -> [[S::F32; V]; R] {
    let mut tile = [[s.zero(); V]; R];
    let turns = if row_step == V * S::LANES { left.run_len / TURN } else { 0 };
    for &run in left.runs {
        let mut index = run;
        for _ in 0..turns {
            // SAFETY: the turns take no more steps than the run has.
            unsafe { add_turn(s, &mut tile, starts, index, panel, ahead) };
            (index, panel) = (index + TURN, panel.wrapping_add(TURN * V * S::LANES));
        }
        for _ in turns * TURN..left.run_len {
            // SAFETY: these are the steps that remain.
            unsafe { add_step(s, &mut tile, starts, index, panel) };
            (index, panel) = (index + 1, panel.wrapping_add(row_step));
        }
    }
    tile
}

/// Takes [`TURN`] steps from `index` on, through a packed panel whose next row is at `factors`.
#[inline(always)]
pub(super) unsafe fn add_turn<S: Simd, const R: usize, const V: usize>(
    s: S,
    tile: &mut [[S::F32; V]; R],
    starts: &[*const f32; R],
    index: usize,
    factors: *const f32,
    ahead: &mut [Ahead; 2],
) {
    for step in 0..TURN {
        // SAFETY: the caller vouches for the elements and the panel's rows.
        unsafe { add_step(s, tile, starts, index + step, factors.add(step * V * S::LANES)) };
    }
    ahead[0].fetch();
    ahead[1].fetch();
}

/// Adds element `index` of each row, times the panel's row at `factors`.
#[inline(always)]
pub(super) unsafe fn add_step<S: Simd, const R: usize, const V: usize>(
    s: S,
    tile: &mut [[S::F32; V]; R],
    starts: &[*const f32; R],
    index: usize,
    factors: *const f32,
) {
    for r in 0..R {
        // SAFETY: the caller vouches for the elements and the panel's row.
        unsafe {
            let element = s.splat(*starts[r].add(index));
            for (v, sum) in tile[r].iter_mut().enumerate() {
                *sum = element.mul_add(s.read(factors.add(v * S::LANES)), *sum);
            }
        }
    }
}

/// Stores a tile that ends inside a vector. All tile shapes share it.
#[inline(never)]
unsafe fn store_ragged<S: Simd>(
    s: S,
    target: &Target,
    [top, left]: [usize; 2],
    tile: &[S::F32],
    columns: usize,
) {
    outlined!(s, {
        let (mut row, mut column) = (top, 0);
        for &sums in tile {
            // SAFETY: the caller vouches for the tile's rows and `columns` columns.
            unsafe { target.store(s, row, left + column, sums, S::LANES.min(columns - column)) };
            (row, column) =
                if column + S::LANES < columns { (row, column + S::LANES) } else { (row + 1, 0) };
        }
    });
}
