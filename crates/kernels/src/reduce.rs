//! Folding rows or columns of a matrix. Totals are 64 bits wide, so long `f32` sums stay accurate.
//!
//! Along a row, independent totals fill the vectors and are merged pairwise at the end. Down the
//! columns, each lane is a total of its own.

use doppio_simd::{Floats, Simd, dispatch};

/// Independent totals along a row: enough to fill the widest registers and hide their latency.
const LANES: usize = 32;

/// What is kept of the elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// Their sum. Integers wrap.
    Sum,
    /// The sum of their magnitudes.
    Magnitudes,
    /// The sum of their squares.
    Squares,
    /// The largest, or NaN if one is.
    Max,
    /// The smallest, or NaN if one is.
    Min,
}

/// Total `i` takes the elements `i * across + j * along`, for each `j` below `len`.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    /// The elements in a line.
    pub len: usize,
    /// The distance between them.
    pub along: usize,
    /// The distance between lines. Folding is vectorised if this or `along` is 1.
    pub across: usize,
}

/// A running result.
pub trait Total: Copy {
    /// The result for no elements.
    fn start(fold: Fold) -> Self;
    /// The result with one more element.
    fn with(self, fold: Fold, element: Self) -> Self;
}

/// An element that can be folded.
pub trait Foldable: Copy {
    /// The type that it is folded in.
    type Total: Total + From<Self>;
    /// Folds one line of `x` into each total.
    fn fold(fold: Fold, x: &[Self], lines: Lines, totals: &mut [Self::Total]);
}

impl Total for f64 {
    #[inline(always)]
    fn start(fold: Fold) -> Self {
        match fold {
            Fold::Max => Self::NEG_INFINITY,
            Fold::Min => Self::INFINITY,
            _ => 0.0,
        }
    }

    #[inline(always)]
    fn with(self, fold: Fold, element: Self) -> Self {
        let replaces = match fold {
            Fold::Sum => return self + element,
            Fold::Magnitudes => return self + element.abs(),
            Fold::Squares => return self + element * element,
            Fold::Max => element > self,
            Fold::Min => element < self,
        };
        if replaces | element.is_nan() { element } else { self }
    }
}

impl Total for i64 {
    #[inline(always)]
    fn start(fold: Fold) -> Self {
        match fold {
            Fold::Max => Self::MIN,
            Fold::Min => Self::MAX,
            _ => 0,
        }
    }

    #[inline(always)]
    fn with(self, fold: Fold, element: Self) -> Self {
        match fold {
            Fold::Sum => self.wrapping_add(element),
            Fold::Magnitudes => self.wrapping_add(element.wrapping_abs()),
            Fold::Squares => self.wrapping_add(element.wrapping_mul(element)),
            Fold::Max => self.max(element),
            Fold::Min => self.min(element),
        }
    }
}

impl Foldable for f32 {
    type Total = f64;

    fn fold(fold: Fold, x: &[Self], lines: Lines, totals: &mut [f64]) {
        match fold {
            Fold::Max if lines.along == 1 => {
                dispatch!(|s| row_extremes::<_, true>(s, x, lines, totals))
            }
            Fold::Min if lines.along == 1 => {
                dispatch!(|s| row_extremes::<_, false>(s, x, lines, totals))
            }
            _ => dispatch!(|_s| specialised(fold, x, lines, totals)),
        }
    }
}

/// An extreme is exact in `f32`, so it needs no wider total. A minimum is the negated maximum of
/// the negated elements.
#[inline(always)]
fn row_extremes<S: Simd, const MAX: bool>(s: S, x: &[f32], lines: Lines, totals: &mut [f64]) {
    let fold = if MAX { Fold::Max } else { Fold::Min };
    let sign = if MAX { 1.0 } else { -1.0 };
    if lines.len < S::LANES {
        return fold_lines(fold, x, lines, totals);
    }
    for (line, total) in totals.iter_mut().enumerate() {
        let row = &x[line * lines.across..][..lines.len];
        // Reading an element twice does no harm, so the last vector overlaps the others.
        let last = s.load(&row[row.len() - S::LANES..]);
        let mut largest = [if MAX { last } else { -last }; 4];
        let mut nans = [s.select(last.eq(last), s.zero(), last); 4];
        for chunk in row.chunks(4 * S::LANES) {
            for part in 0..4 {
                if let Some(vector) = chunk.get(part * S::LANES..(part + 1) * S::LANES) {
                    let vector = s.load(vector);
                    largest[part] = largest[part].max(if MAX { vector } else { -vector });
                    nans[part] = s.select(vector.eq(vector), nans[part], vector);
                }
            }
        }
        let [a, b, c, d] = largest;
        let nan = (nans[0] + nans[1] + (nans[2] + nans[3])).sum();
        let extreme = if nan.is_nan() { nan } else { sign * a.max(b).max(c.max(d)).max_lane() };
        *total = total.with(fold, extreme.into());
    }
}

macro_rules! foldable {
    ($($element:ty: $total:ty),*) => {$(
        impl Foldable for $element {
            type Total = $total;

            fn fold(fold: Fold, x: &[Self], lines: Lines, totals: &mut [$total]) {
                specialised(fold, x, lines, totals);
            }
        }
    )*};
}

foldable!(f64: f64, i32: i64, i64: i64);

/// Makes `fold` a constant in each copy of the loops, which the compiler then vectorises.
#[inline(always)]
fn specialised<T: Foldable>(fold: Fold, x: &[T], lines: Lines, totals: &mut [T::Total]) {
    match fold {
        Fold::Sum => fold_lines(Fold::Sum, x, lines, totals),
        Fold::Magnitudes => fold_lines(Fold::Magnitudes, x, lines, totals),
        Fold::Squares => fold_lines(Fold::Squares, x, lines, totals),
        Fold::Max => fold_lines(Fold::Max, x, lines, totals),
        Fold::Min => fold_lines(Fold::Min, x, lines, totals),
    }
}

#[inline(always)]
fn fold_lines<T: Foldable>(fold: Fold, x: &[T], lines: Lines, totals: &mut [T::Total]) {
    let Lines { len, along, across } = lines;
    if across == 1 && along != 1 {
        for row in 0..len {
            fold_each(fold, &x[row * along..][..totals.len()], totals);
        }
        return;
    }
    for (line, total) in totals.iter_mut().enumerate() {
        let x = &x[line * across..];
        let vectorised = if along == 1 { len / LANES * LANES } else { 0 };
        let mut result = *total;
        if vectorised > 0 {
            result = fold_long(fold, &x[..vectorised], result);
        }
        for at in vectorised..len {
            result = result.with(fold, x[at * along].into());
        }
        *total = result;
    }
}

#[inline(always)]
fn fold_each<T: Foldable>(fold: Fold, x: &[T], totals: &mut [T::Total]) {
    for (total, &element) in totals.iter_mut().zip(x) {
        *total = total.with(fold, element.into());
    }
}

#[inline(always)]
fn fold_long<T: Foldable>(fold: Fold, x: &[T], total: T::Total) -> T::Total {
    let mut lanes = [T::Total::start(fold); LANES];
    for chunk in x.as_chunks::<LANES>().0 {
        fold_each(fold, chunk, &mut lanes);
    }
    let merge = if matches!(fold, Fold::Max | Fold::Min) { fold } else { Fold::Sum };
    let mut width = LANES;
    while width > 1 {
        width /= 2;
        for lane in 0..width {
            lanes[lane] = lanes[lane].with(merge, lanes[lane + width]);
        }
    }
    total.with(merge, lanes[0])
}

#[cfg(test)]
mod tests {
    use doppio_gemm::testing::for_each_isa;

    use super::*;

    fn fold_all(fold: Fold, x: &[f32]) -> f64 {
        let mut total = [f64::start(fold)];
        f32::fold(fold, x, Lines { len: x.len(), along: 1, across: 0 }, &mut total);
        total[0]
    }

    #[test]
    fn long_sums_keep_their_digits_and_extremes_keep_nan() {
        for_each_isa(|| {
            assert_eq!(fold_all(Fold::Sum, &vec![0.1; 1 << 20]), f64::from(0.1f32) * 1_048_576.0);
            let mut x = Vec::from_iter((-40..30).map(|value| value as f32));
            let found = [Fold::Magnitudes, Fold::Max, Fold::Min].map(|fold| fold_all(fold, &x));
            assert_eq!(found, [1255.0, 29.0, -40.0]);
            x[7] = f32::NAN;
            assert!(fold_all(Fold::Max, &x).is_nan() && fold_all(Fold::Min, &x).is_nan());
        });
    }

    #[test]
    fn an_extreme_is_found_wherever_it_is() {
        for_each_isa(|| {
            for (len, at) in (1..150).flat_map(|len| (0..len).map(move |at| (len, at))) {
                for (fold, value) in [
                    (Fold::Max, 2.0),
                    (Fold::Min, f32::NEG_INFINITY),
                    (Fold::Max, f32::NAN),
                    (Fold::Min, f32::NAN),
                ] {
                    let mut x = vec![1.0; len];
                    x[at] = value;
                    let found = fold_all(fold, &x) as f32;
                    assert!(
                        found == value || found.is_nan() && value.is_nan(),
                        "{fold:?} {len} {at}"
                    );
                }
            }
        });
    }
}
