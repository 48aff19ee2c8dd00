//! What the tests of this crate and of the kernels share.

use doppio_simd::Isa;
use doppio_threads::ThreadPool;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::epilogue::{Bias, Epilogue};

/// Runs `test` once with each instruction set that this machine can run or imitate, on a pool of
/// three threads that all use it.
pub fn for_each_isa(mut test: impl FnMut()) {
    for isa in Isa::available() {
        Isa::force(Some(isa));
        ThreadPool::with_start_handler(3, move || Isa::force(Some(isa))).install(&mut test);
    }
    Isa::force(None);
}

/// A seeded source of test cases.
pub struct Cases(SmallRng);

impl Cases {
    /// The same seed gives the same cases.
    pub fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    /// `len` values in `[-1, 1)`.
    pub fn values(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.0.random_range(-1.0..1.0)).collect()
    }

    /// `len` values of which three quarters are zero, which is enough for every processor to skip them.
    pub fn rectified(&mut self, len: usize) -> Vec<f32> {
        self.values(len).iter().map(|value| (value - 0.5).max(0.0)).collect()
    }

    /// Replaces about one in `rarity` of the values with an infinity or NaN.
    pub fn sprinkle(&mut self, values: &mut [f32], rarity: usize) {
        for value in values {
            if self.size(1..=rarity) == 1 {
                *value = self.pick(&[f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -f32::NAN]);
            }
        }
    }

    /// A number in the range.
    pub fn size(&mut self, range: std::ops::RangeInclusive<usize>) -> usize {
        self.0.random_range(range)
    }

    /// One of the choices.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.size(0..=choices.len() - 1)]
    }

    /// Either value.
    pub fn flip(&mut self) -> bool {
        self.pick(&[false, true])
    }
}

/// Asserts that each element is within `tolerance` of the one expected, or is NaN as expected.
#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, case: impl std::fmt::Debug) {
    assert_eq!(found.len(), expected.len(), "{case:?}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            found == expected
                || (found.is_nan() && expected.is_nan())
                || (found - expected).abs() <= tolerance,
            "element {index} is {found}, not {expected}, on {} in {case:?}",
            doppio_simd::instruction_set(),
        );
    }
}

/// What max pooling makes of a window.
pub fn window_maximum(values: impl Iterator<Item = f32>) -> f32 {
    values.reduce(|a, b| if a > b || a.is_nan() { a } else { b }).unwrap_or(f32::MIN)
}

/// A random [`Epilogue`] that owns its terms, and its plain meaning.
pub struct Terms {
    plain: Epilogue<'static>,
    columns: usize,
    row_bias: Option<Vec<f32>>,
    column_bias: Option<Vec<f32>>,
    residual: Option<Vec<f32>>,
}

impl Terms {
    /// Terms for a result of this shape.
    pub fn new(cases: &mut Cases, [rows, columns]: [usize; 2], allow_row_bias: bool) -> Self {
        let plain = Epilogue {
            alpha: cases.pick(&[1.0, 1.0, 1.0, -0.5]),
            accumulate: cases.pick(&[false, false, true]),
            min: cases.pick(&[f32::NEG_INFINITY, f32::NEG_INFINITY, 0.0]),
            max: cases.pick(&[f32::INFINITY, f32::INFINITY, 1.5]),
            hard_swish: cases.pick(&[None, None, None, Some([0.75, -0.25])]),
            ..Epilogue::ASSIGN
        };
        let column_bias = cases.flip().then(|| cases.values(columns));
        let row_bias =
            (allow_row_bias && column_bias.is_none() && cases.flip()).then(|| cases.values(rows));
        let residual = cases.flip().then(|| cases.values(rows * columns));
        Self { plain, columns, row_bias, column_bias, residual }
    }

    /// The epilogue that applies the terms.
    pub fn epilogue(&self) -> Epilogue<'_> {
        let bias = self
            .row_bias
            .as_deref()
            .map(Bias::Rows)
            .or(self.column_bias.as_deref().map(Bias::Columns));
        Epilogue {
            bias: bias.unwrap_or(Bias::None),
            residual: self.residual.as_deref(),
            ..self.plain
        }
    }

    /// What an output that held `old`, in rows `stride` apart, holds after the dense `product` is stored.
    pub fn apply(&self, product: &[f32], old: &[f32], stride: usize) -> Vec<f32> {
        let Epilogue { alpha, accumulate, min, max, hard_swish, .. } = self.plain;
        let term =
            |term: &Option<Vec<f32>>, index: usize| term.as_ref().map_or(0.0, |term| term[index]);
        let mut new = old.to_vec();
        for (index, product) in product.iter().enumerate() {
            let row = index / self.columns;
            let column = index % self.columns;
            let slot = &mut new[row * stride + column];
            let terms = term(&self.row_bias, row)
                + term(&self.column_bias, column)
                + term(&self.residual, index);
            *slot =
                (alpha * product + terms + if accumulate { *slot } else { 0.0 }).clamp(min, max);
            if let Some([scale, shift]) = hard_swish {
                *slot = scale * *slot * (*slot + 3.0).clamp(0.0, 6.0) / 6.0 + shift;
            }
        }
        new
    }
}
