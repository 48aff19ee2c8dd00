//! What happens to a product on its way from the registers to memory.
//!
//! An [`Epilogue`] becomes a list of [`Steps`], which [`Target::apply`] takes in order on a tile of
//! any shape. Every product and convolution of `f32` ends there, so they all treat NaN and the
//! infinities alike. The list is a set of bits, so that a step costs one test where it is absent,
//! and nothing in a loop that masks it out with a constant.

use std::ptr;

use doppio_simd::{Floats, Simd, prefetch_rows};

use crate::matrix::extent;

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

/// Stores `clamp(alpha * product + bias + residual + old value)`, or a hard swish of that. NaN passes
/// through the clamp.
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
    /// The `scale` and the `shift` of a last step, `scale x clamp(x + 3, 0, 6) / 6 + shift`.
    pub hard_swish: Option<[f32; 2]>,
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
        hard_swish: None,
    };

    /// Adds the product to the output.
    pub const ADD: Self = Self { accumulate: true, ..Self::ASSIGN };
}

bitflags::bitflags! {
    /// The steps of an epilogue, in the order in which they are taken.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Steps: u32 {
        /// Multiplies by `alpha`.
        const SCALE = 1;
        /// Adds each column's bias.
        const COLUMN_BIAS = 1 << 1;
        /// Adds each row's bias.
        const ROW_BIAS = 1 << 2;
        /// Adds the residual.
        const RESIDUAL = 1 << 3;
        /// Adds the output's old value.
        const ACCUMULATE = 1 << 4;
        /// Raises what is below `min`.
        const LOWER_LIMIT = 1 << 5;
        /// Lowers what is above `max`.
        const UPPER_LIMIT = 1 << 6;
        /// Takes the hard swish.
        const HARD_SWISH = 1 << 7;
    }
}

impl Steps {
    /// Both limits. A limit that is absent is infinite, so any target may take these steps.
    pub const CLAMP: Self = Self::LOWER_LIMIT.union(Self::UPPER_LIMIT);
}

/// An output matrix with its epilogue, as addresses. Those of absent steps are never read.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    out: *mut f32,
    stride: usize,
    steps: Steps,
    alpha: f32,
    row_bias: *const f32,
    column_bias: *const f32,
    residual: *const f32,
    residual_stride: usize,
    min: f32,
    max: f32,
    hard_swish: [f32; 2],
}

// SAFETY: every store through a target is unsafe, and has to show that the element is its task's.
unsafe impl Sync for Target {}

impl Target {
    /// Checks that every slice covers `m` by `n` elements.
    #[inline]
    pub fn new(out: &mut [f32], [m, n]: [usize; 2], stride: usize, epilogue: &Epilogue) -> Self {
        assert!(m <= 1 || stride >= n, "output rows overlap");
        assert!(out.len() >= extent([m, n], [stride, 1]), "output too short");
        let covering = |term: &[f32], len: usize| {
            assert!(term.len() >= len, "bias or residual too short");
            term.as_ptr()
        };
        let &Epilogue { alpha, accumulate, bias, residual, min, max, hard_swish } = epilogue;
        let mut target = Self { alpha, min, max, ..Self::plain(out.as_mut_ptr(), stride) };
        match bias {
            Bias::None => {}
            Bias::Rows(bias) => {
                target.steps |= Steps::ROW_BIAS;
                target.row_bias = covering(bias, m);
            }
            Bias::Columns(bias) => {
                target.steps |= Steps::COLUMN_BIAS;
                target.column_bias = covering(bias, n);
            }
        }
        if let Some(residual) = residual {
            target.steps |= Steps::RESIDUAL;
            target.residual = covering(residual, m.saturating_mul(n));
            target.residual_stride = n;
        }
        if let Some(hard_swish) = hard_swish {
            target.steps |= Steps::HARD_SWISH;
            target.hard_swish = hard_swish;
        }
        target.steps.set(Steps::SCALE, alpha != 1.0);
        target.steps.set(Steps::ACCUMULATE, accumulate);
        target.steps.set(Steps::LOWER_LIMIT, min != f32::NEG_INFINITY);
        target.steps.set(Steps::UPPER_LIMIT, max != f32::INFINITY);
        target
    }

    /// A matrix that is overwritten with the bare product.
    #[inline]
    pub fn plain(out: *mut f32, stride: usize) -> Self {
        Self {
            out,
            stride,
            steps: Steps::empty(),
            alpha: 1.0,
            row_bias: ptr::null(),
            column_bias: ptr::null(),
            residual: ptr::null(),
            residual_stride: 0,
            min: f32::NEG_INFINITY,
            max: f32::INFINITY,
            hard_swish: [1.0, 0.0],
        }
    }

    /// The steps that change something.
    #[inline(always)]
    pub fn steps(&self) -> Steps {
        self.steps
    }

    /// The address of the first element.
    #[inline(always)]
    pub fn start(&self) -> *mut f32 {
        self.out
    }

    /// The distance between rows.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// The part that starts at an element, which may lie past the last row.
    #[inline(always)]
    #[must_use]
    pub fn at(&self, row: usize, column: usize) -> Self {
        Self {
            out: self.out.wrapping_add(row.wrapping_mul(self.stride)).wrapping_add(column),
            row_bias: self.row_bias.wrapping_add(row),
            column_bias: self.column_bias.wrapping_add(column),
            residual: self.residual.wrapping_add(row * self.residual_stride + column),
            ..*self
        }
    }

    /// A single contiguous column, seen as a row.
    pub(crate) fn column_as_row(&self) -> Self {
        let mut steps = self.steps;
        steps.set(Steps::ROW_BIAS, self.steps.contains(Steps::COLUMN_BIAS));
        steps.set(Steps::COLUMN_BIAS, self.steps.contains(Steps::ROW_BIAS));
        Self { steps, row_bias: self.column_bias, column_bias: self.row_bias, ..*self }
    }

    /// The target for one of several blocks along K: the first adds the terms, the last clamps.
    #[inline]
    pub(crate) fn for_k_block(mut self, is_first: bool, is_last: bool) -> Self {
        if !is_first {
            self.steps -= Steps::COLUMN_BIAS | Steps::ROW_BIAS | Steps::RESIDUAL;
            self.steps |= Steps::ACCUMULATE;
        }
        if !is_last {
            self.steps -= Steps::CLAMP | Steps::HARD_SWISH;
        }
        self
    }

    /// Asks for the memory that storing a tile will touch. The tile need not lie in the target.
    #[inline(always)]
    pub fn prefetch(&self, row: usize, column: usize, shape: [usize; 2]) {
        let tile = self.at(row, column);
        prefetch_rows(tile.out, self.stride, shape);
        if self.steps.contains(Steps::RESIDUAL) {
            prefetch_rows(tile.residual, self.residual_stride, shape);
        }
    }

    /// Takes `steps` on a tile that starts at an element, and whose vectors have `count` lanes in use.
    ///
    /// # Safety
    /// `count <= LANES`, the elements lie in the target, and no other thread writes them. Apart from
    /// [`Steps::CLAMP`], the steps are among the target's own.
    #[inline(always)]
    pub unsafe fn apply<S: Simd, const R: usize, const V: usize>(
        &self,
        s: S,
        steps: Steps,
        [row, column]: [usize; 2],
        mut tile: [[S::F32; V]; R],
        count: usize,
    ) -> [[S::F32; V]; R] {
        // Replaces each vector with an expression of its value, row and column.
        macro_rules! step {
            ($step:ident: |$value:ident, $row:pat_param, $column:pat_param| $new:expr) => {
                if steps.contains(Steps::$step) {
                    for r in 0..R {
                        for v in 0..V {
                            let $value = tile[r][v];
                            let $row = row + r;
                            let $column = column + v * S::LANES;
                            tile[r][v] = $new;
                        }
                    }
                }
            };
        }
        // SAFETY: `new` checked that the term of each step covers the target.
        unsafe {
            step!(SCALE: |x, _, _| x * s.splat(self.alpha));
            step!(COLUMN_BIAS: |x, _, j| x + s.read_up_to(self.column_bias.add(j), count));
            step!(ROW_BIAS: |x, i, _| x + s.splat(*self.row_bias.add(i)));
            step!(RESIDUAL: |x, i, j| {
                x + s.read_up_to(self.residual.add(i * self.residual_stride).add(j), count)
            });
            step!(ACCUMULATE: |x, i, j| x + s.read_up_to(self.out.add(i * self.stride).add(j), count));
            step!(LOWER_LIMIT: |x, _, _| s.splat(self.min).max(x));
            step!(UPPER_LIMIT: |x, _, _| s.splat(self.max).min(x));
            step!(HARD_SWISH: |x, _, _| {
                hard_swish(s, x, s.splat(self.hard_swish[0]), s.splat(self.hard_swish[1]))
            });
        }
        tile
    }

    /// [Applies](Self::apply) `steps`, and stores the tile.
    ///
    /// # Safety
    /// As for [`Self::apply`], and no other thread reads the elements either.
    #[inline(always)]
    pub unsafe fn finish<S: Simd, const R: usize, const V: usize>(
        &self,
        s: S,
        steps: Steps,
        [row, column]: [usize; 2],
        tile: [[S::F32; V]; R],
        count: usize,
    ) {
        // SAFETY: the caller vouches for the elements.
        unsafe {
            let stride = self.stride;
            let out = self.out.add(row * stride + column);
            let tile = self.apply(s, steps, [row, column], tile, count);
            for (r, vectors) in tile.iter().enumerate() {
                for (v, vector) in vectors.iter().enumerate() {
                    vector.write_up_to(out.add(r * stride + v * S::LANES), count);
                }
            }
        }
    }

    /// Takes every step on `count` neighbouring elements of one row, and stores them.
    ///
    /// # Safety
    /// `count <= LANES`, the elements lie in the target, and no other thread touches them.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(
        &self,
        s: S,
        row: usize,
        column: usize,
        product: S::F32,
        count: usize,
    ) {
        // SAFETY: the contract is the same.
        unsafe { self.finish(s, self.steps, [row, column], [[product]], count) }
    }

    /// Takes every step on `R` rows of `V` whole vectors, and stores them.
    ///
    /// # Safety
    /// The elements lie in the target, and no other thread touches them.
    #[inline(always)]
    pub unsafe fn store_tile<S: Simd, const R: usize, const V: usize>(
        &self,
        s: S,
        row: usize,
        column: usize,
        tile: [[S::F32; V]; R],
    ) {
        // SAFETY: the contract is the same.
        unsafe { self.finish(s, self.steps, [row, column], tile, S::LANES) }
    }
}

/// `scale x clamp(x + 3, 0, 6) / 6 + shift`.
#[inline(always)]
pub fn hard_swish<S: Simd>(s: S, x: S::F32, scale: S::F32, shift: S::F32) -> S::F32 {
    let ramp = (x + s.splat(3.0)).clamp(s.zero(), s.splat(6.0));
    (x * ramp).mul_add(scale / s.splat(6.0), shift)
}
