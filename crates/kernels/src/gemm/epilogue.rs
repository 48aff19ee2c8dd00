//! What happens to a product on its way from the registers to memory.

use std::ptr;

use super::matrix::extent;
use crate::cache::LINE_FLOATS;
use crate::simd::{Floats, Simd, prefetch};

/// A vector added to a result.
#[derive(Clone, Copy, Debug)]
pub enum Bias<'a> {
    /// Nothing.
    None,
    /// One value for each row.
    Rows(&'a [f32]),
    /// One value for each column, or each channel of a convolution.
    Columns(&'a [f32]),
}

/// Stores `clamp(alpha * product + bias + residual + old value)`. NaN passes through the clamp.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    /// Scales the product.
    pub alpha: f32,
    /// Whether the output's old value is added.
    pub accumulate: bool,
    /// Added to every row or column.
    pub bias: Bias<'a>,
    /// Added element by element. It is dense, whatever the output's stride.
    pub residual: Option<&'a [f32]>,
    /// The lower limit.
    pub min: f32,
    /// The upper limit.
    pub max: f32,
}

impl Epilogue<'_> {
    /// Overwrites the output with the product.
    pub const ASSIGN: Self = Self {
        alpha: 1.0,
        accumulate: false,
        bias: Bias::None,
        residual: None,
        min: f32::NEG_INFINITY,
        max: f32::INFINITY,
    };

    /// Adds the product to the output.
    pub const ADD: Self = Self { accumulate: true, ..Self::ASSIGN };
}

/// An output matrix with its epilogue, as addresses; those of absent terms are null.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) out: *mut f32,
    pub(crate) stride: usize,
    pub(crate) alpha: f32,
    pub(crate) accumulate: bool,
    pub(crate) row_bias: *const f32,
    pub(crate) column_bias: *const f32,
    pub(crate) residual: *const f32,
    pub(crate) residual_stride: usize,
    pub(crate) min: f32,
    pub(crate) max: f32,
}

// SAFETY: every store through a target is unsafe, and has to show that the element is its task's.
unsafe impl Sync for Target {}

impl Target {
    /// Checks that every slice covers `rows` by `columns` elements.
    pub(crate) fn new(
        out: &mut [f32],
        [rows, columns]: [usize; 2],
        stride: usize,
        epilogue: &Epilogue,
    ) -> Self {
        assert!(rows <= 1 || stride >= columns, "output rows overlap");
        assert!(out.len() >= extent([rows, columns], [stride, 1]), "output too short");
        let covering = |term: &[f32], len: usize| {
            assert!(term.len() >= len, "bias or residual too short");
            term.as_ptr()
        };
        let &Epilogue { alpha, accumulate, bias, residual, min, max } = epilogue;
        let (row_bias, column_bias) = match bias {
            Bias::None => (ptr::null(), ptr::null()),
            Bias::Rows(bias) => (covering(bias, rows), ptr::null()),
            Bias::Columns(bias) => (ptr::null(), covering(bias, columns)),
        };
        let residual =
            residual.map_or(ptr::null(), |term| covering(term, rows.saturating_mul(columns)));
        let out = out.as_mut_ptr();
        Self {
            out,
            stride,
            alpha,
            accumulate,
            row_bias,
            column_bias,
            residual,
            residual_stride: columns,
            min,
            max,
        }
    }

    /// A matrix that is overwritten with the bare product.
    pub(crate) fn plain(out: *mut f32, stride: usize) -> Self {
        Self { out, ..Self::new(&mut [], [0, 0], stride, &Epilogue::ASSIGN) }
    }

    /// The part that starts at an element.
    #[inline(always)]
    pub(crate) fn at(&self, row: usize, column: usize) -> Self {
        let advance =
            |term: *const f32, by| if term.is_null() { term } else { term.wrapping_add(by) };
        Self {
            out: self.out.wrapping_add(row * self.stride + column),
            row_bias: advance(self.row_bias, row),
            column_bias: advance(self.column_bias, column),
            residual: advance(self.residual, row * self.residual_stride + column),
            ..*self
        }
    }

    /// The target for one of several partial sums: the first adds the terms, the last clamps.
    pub(super) fn for_partial_sum(mut self, first: bool, last: bool) -> Self {
        if !first {
            self.accumulate = true;
            (self.row_bias, self.column_bias, self.residual) =
                (ptr::null(), ptr::null(), ptr::null());
        }
        if !last {
            (self.min, self.max) = (f32::NEG_INFINITY, f32::INFINITY);
        }
        self
    }

    /// Asks for the memory that storing a tile will touch. The tile need not lie in the target.
    #[inline(always)]
    pub(crate) fn prefetch(&self, row: usize, column: usize, shape: [usize; 2]) {
        let fetch = |start: *const f32, stride: usize| {
            prefetch_rows(
                start.wrapping_add(row.wrapping_mul(stride)).wrapping_add(column),
                stride,
                shape,
            );
        };
        fetch(self.out, self.stride);
        if !self.residual.is_null() {
            fetch(self.residual, self.residual_stride);
        }
    }

    /// Finishes and stores `count` neighbouring elements of one row.
    ///
    /// # Safety
    /// `count <= LANES`, the elements lie in the target, and no other thread touches them.
    #[inline(always)]
    pub(crate) unsafe fn store<S: Simd>(
        &self,
        s: S,
        row: usize,
        column: usize,
        product: S::F32,
        count: usize,
    ) {
        let mut value = product * s.splat(self.alpha);
        // SAFETY: `new` checked that every term covers the target.
        unsafe {
            let out = self.out.add(row * self.stride + column);
            if !self.column_bias.is_null() {
                value = value + s.read_up_to(self.column_bias.add(column), count);
            }
            if !self.row_bias.is_null() {
                value = value + s.splat(*self.row_bias.add(row));
            }
            if !self.residual.is_null() {
                value = value
                    + s.read_up_to(self.residual.add(row * self.residual_stride + column), count);
            }
            if self.accumulate {
                value = value + s.read_up_to(out, count);
            }
            value.clamp(s.splat(self.min), s.splat(self.max)).write_up_to(out, count);
        }
    }

    /// Finishes and stores `R` rows of `V` whole vectors, testing for each term only once.
    ///
    /// # Safety
    /// The elements lie in the target, and no other thread touches them.
    #[inline(always)]
    pub(crate) unsafe fn store_tile<S: Simd, const R: usize, const V: usize>(
        &self,
        s: S,
        row: usize,
        column: usize,
        mut tile: [[S::F32; V]; R],
    ) {
        macro_rules! update {
            (|$value:ident, $r:pat_param, $lane:pat_param| $new:expr) => {
                for r in 0..R {
                    for v in 0..V {
                        let ($value, $r, $lane) = (tile[r][v], r, v * S::LANES);
                        tile[r][v] = $new;
                    }
                }
            };
        }
        // SAFETY: `new` checked that every term covers the target.
        unsafe {
            let (out, stride) = (self.out.add(row * self.stride + column), self.stride);
            if self.alpha != 1.0 {
                update!(|value, _, _| value * s.splat(self.alpha));
            }
            if !self.column_bias.is_null() {
                update!(|value, _, lane| value + s.read(self.column_bias.add(column + lane)));
            }
            if !self.row_bias.is_null() {
                update!(|value, r, _| value + s.splat(*self.row_bias.add(row + r)));
            }
            if !self.residual.is_null() {
                let residual = self.residual.add(row * self.residual_stride + column);
                update!(
                    |value, r, lane| value + s.read(residual.add(r * self.residual_stride + lane))
                );
            }
            if self.accumulate {
                update!(|value, r, lane| value + s.read(out.add(r * stride + lane)));
            }
            if self.min != f32::NEG_INFINITY {
                update!(|value, _, _| s.splat(self.min).max(value));
            }
            if self.max != f32::INFINITY {
                update!(|value, _, _| s.splat(self.max).min(value));
            }
            for (r, values) in tile.iter().enumerate() {
                for (v, value) in values.iter().enumerate() {
                    value.write(out.add(r * stride + v * S::LANES));
                }
            }
        }
    }
}

/// Asks for a tile of memory whose rows lie `stride` apart.
#[inline(always)]
pub(super) fn prefetch_rows(mut start: *const f32, stride: usize, [rows, columns]: [usize; 2]) {
    for _ in 0..rows {
        for line in 0..columns.div_ceil(LINE_FLOATS) {
            prefetch(start.wrapping_add(line * LINE_FLOATS));
        }
        start = start.wrapping_add(stride);
    }
}
