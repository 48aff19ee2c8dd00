//! The inner loop again, for the blocks that most of a net's time goes to.
//!
//! A tile of depth 16 takes a hundred cycles, so what the general loop does around each tile, to allow
//! for any runs, widths and terms, costs it a sixth of its time.

use std::ops::Range;

use super::epilogue::{Target, prefetch_rows};
use super::tile::{Ahead, Block, Right, TURN, add_step, add_turn};
use crate::simd::{Floats, Simd, outlined};

impl Block<'_> {
    /// Whether a row is one run of at least a turn, and the epilogue has only what a layer needs.
    pub(super) fn is_lean(&self) -> bool {
        let Self { left, right, target, .. } = self;
        matches!(right, Right::Packed { .. })
            && left.runs.len() == 1
            && left.run_len >= TURN
            && target.alpha == 1.0
            && target.row_bias.is_null()
            && (target.residual.is_null() || !target.accumulate)
    }

    /// Covers whole panels of a lean block with tiles of `R` rows by `V` vectors.
    pub(super) unsafe fn lean_tiles<S: Simd, const R: usize, const V: usize>(
        &self,
        s: S,
        rows: Range<usize>,
        columns: Range<usize>,
        ahead: &mut [Ahead; 2],
    ) {
        // SAFETY: the caller vouches for the rows and columns.
        outlined!(s, unsafe {
            let (left, width) = (self.left, V * S::LANES);
            let Target {
                mut out,
                stride,
                accumulate,
                column_bias,
                residual,
                residual_stride,
                min,
                max,
                ..
            } = self.target.at(rows.start, columns.start);
            let (mut addend, addend_stride) =
                if accumulate { (out.cast_const(), stride) } else { (residual, residual_stride) };
            let (adds, has_min, has_max) =
                (!addend.is_null(), min != f32::NEG_INFINITY, max != f32::INFINITY);
            let (first_panel, [_, panel_step]) = self.right.panels(columns.start, width);
            let (mut cursor, mut fetching) = (left.cursor(rows.start), *ahead);
            let whole_turns = left.run_len / TURN * TURN;
            for _ in 0..rows.len() / R {
                let mut starts = cursor.take_strip::<R>(&left, &mut fetching[1]);
                for start in &mut starts {
                    *start = start.add(left.runs[0]);
                }
                let (mut column, mut panel) = (0, first_panel);
                while column != columns.len() {
                    prefetch_rows(out.add(column), stride, [R, width]);
                    if !residual.is_null() {
                        prefetch_rows(addend.add(column), addend_stride, [R, width]);
                    }
                    let mut tile = [[s.zero(); V]; R];
                    if !column_bias.is_null() {
                        add_rows(s, &mut tile, column_bias.add(column), 0, false);
                    }
                    let (mut index, mut factors) = (0, panel);
                    loop {
                        add_turn(s, &mut tile, &starts, index, factors, &mut fetching);
                        (index, factors) = (index + TURN, factors.wrapping_add(TURN * width));
                        if index == whole_turns {
                            break;
                        }
                    }
                    for index in whole_turns..left.run_len {
                        add_step(s, &mut tile, &starts, index, panel.add(index * width));
                    }
                    if adds {
                        add_rows(s, &mut tile, addend.add(column), addend_stride, true);
                    }
                    if has_min {
                        for sum in tile.as_flattened_mut() {
                            *sum = s.splat(min).max(*sum);
                        }
                    }
                    if has_max {
                        for sum in tile.as_flattened_mut() {
                            *sum = s.splat(max).min(*sum);
                        }
                    }
                    for (r, sums) in tile.iter().enumerate() {
                        for (v, sum) in sums.iter().enumerate() {
                            sum.write(out.add(r * stride + column + v * S::LANES));
                        }
                    }
                    (column, panel) = (column + width, panel.wrapping_add(panel_step));
                }
                (out, addend) =
                    (out.wrapping_add(R * stride), addend.wrapping_add(R * addend_stride));
            }
            *ahead = fetching;
        });
    }
}

/// Adds the rows at `from`, `stride` apart, to the tile, or to zero unless `keep`.
#[inline(always)]
unsafe fn add_rows<S: Simd, const R: usize, const V: usize>(
    s: S,
    tile: &mut [[S::F32; V]; R],
    from: *const f32,
    stride: usize,
    keep: bool,
) {
    for (r, sums) in tile.iter_mut().enumerate() {
        for (v, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller vouches for `R` rows of `V` vectors.
            let term = unsafe { s.read(from.add(r * stride + v * S::LANES)) };
            *sum = if keep { *sum + term } else { term };
        }
    }
}
