//! A size that may depend on sizes which are known only at run time.
//!
//! A size is a polynomial with integer coefficients. Its variables are symbols, and quotients of
//! other sizes, rounded down. Each operation leaves it in a normal form, with like terms merged and
//! sorted, so that comparing two sizes is comparing their terms. Sizes that compare equal are equal
//! for every input. The converse need not hold, which costs at most an optimisation.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

/// A size with more factors than this counts as unknown, which bounds the cost of all arithmetic.
const MAX_FACTORS: usize = 24;

/// Tells apart the tensors that symbols refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorId(pub usize);

/// The size of one axis of one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    /// The tensor.
    pub tensor: TensorId,
    /// The axis, counted from the outermost.
    pub axis: usize,
}

/// A number, an expression in symbols, or unknown.
///
/// `==` compares what is known, so it holds for any two unknown sizes. [`surely_equals`] does not.
///
/// [`surely_equals`]: Self::surely_equals
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dim(Option<Arc<Polynomial>>);

/// The coefficient of each product of factors, none of them zero. The empty product is 1.
type Polynomial = BTreeMap<Vec<Factor>, i64>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Factor {
    Symbol(Symbol),
    Quotient { dividend: Dim, divisor: i64 },
}

impl Dim {
    /// A size about which nothing is known.
    pub const UNKNOWN: Self = Self(None);

    /// Whether it is a number or an expression.
    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }

    /// Its value, if that depends on no symbol.
    pub fn number(&self) -> Option<i64> {
        self.evaluate(&|_| None)
    }

    /// Whether the two are equal whatever the symbols stand for.
    pub fn surely_equals(&self, other: &Self) -> bool {
        self.is_known() && self == other
    }

    /// Whether it is surely at least 0, as a sum of products of sizes is.
    pub fn is_non_negative(&self) -> bool {
        let is_size = |factor: &Factor| match factor {
            Factor::Symbol(_) => true,
            Factor::Quotient { dividend, .. } => dividend.is_non_negative(),
        };
        self.0.as_deref().is_some_and(|terms| {
            terms.iter().all(|(factors, &scale)| scale > 0 && factors.iter().all(is_size))
        })
    }

    /// Its value for these sizes of the symbols, unless one is missing or the result overflows.
    pub fn evaluate(&self, size_of: &impl Fn(Symbol) -> Option<i64>) -> Option<i64> {
        let value_of = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => size_of(*symbol),
            Factor::Quotient { dividend, divisor } => {
                Some(dividend.evaluate(size_of)?.div_euclid(*divisor))
            }
        };
        self.0.as_deref()?.iter().try_fold(0i64, |sum, (factors, &coefficient)| {
            let multiply = |product: i64, factor| product.checked_mul(value_of(factor)?);
            sum.checked_add(factors.iter().try_fold(coefficient, multiply)?)
        })
    }

    /// The quotient, rounded down. It is unknown unless `divisor` is positive.
    #[must_use]
    pub fn floor_div(&self, divisor: i64) -> Self {
        let Some(terms) = self.0.as_deref().filter(|_| divisor > 0) else { return Self::UNKNOWN };
        // With `self = whole * divisor + rest`, the quotient is `whole + rest / divisor`.
        let part = |of: fn(i64, i64) -> i64| {
            Self::sum(terms.iter().map(|(factors, &n)| Some((factors.clone(), of(n, divisor)))))
        };
        let whole = part(i64::div_euclid);
        let rest = part(i64::rem_euclid);
        if rest.number().is_some() {
            return whole;
        }
        let fraction = match rest.as_offset_quotient() {
            // `(a / b + c) / d` is `(a + b c) / (b d)`, so a chain of strides stays one quotient.
            Some((dividend, inner, offset)) => {
                let dividend = dividend + &(&Self::from(inner) * offset);
                dividend.floor_div(inner.checked_mul(divisor).unwrap_or(0))
            }
            None => Self::sum([Some((vec![Factor::Quotient { dividend: rest, divisor }], 1))]),
        };
        &whole + &fraction
    }

    /// The quotient, if `divisor` is a single term that divides every term.
    #[must_use]
    pub fn exact_div(&self, divisor: &Self) -> Self {
        let (Some(terms), Some(divisor)) = (self.0.as_deref(), divisor.0.as_deref()) else {
            return Self::UNKNOWN;
        };
        let Some((cancelled, &scale)) = divisor.first_key_value().filter(|_| divisor.len() == 1)
        else {
            return Self::UNKNOWN;
        };
        Self::sum(terms.iter().map(|(factors, &coefficient)| {
            let mut factors = factors.clone();
            for factor in cancelled {
                factors.remove(factors.binary_search(factor).ok()?);
            }
            (coefficient.checked_rem(scale)? == 0).then(|| (factors, coefficient / scale))
        }))
    }

    /// The product of `dims`.
    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Self>) -> Self {
        dims.into_iter().fold(Self::from(1i64), |product, dim| &product * dim)
    }

    /// Prints as in `(x.2 + 1) / 2`, where `x.2` is axis 2 of the tensor that `name_of` calls `x`.
    pub fn display<'a>(&'a self, name_of: &'a dyn Fn(TensorId) -> String) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write(f, name_of))
    }

    fn write(&self, f: &mut fmt::Formatter, name_of: &dyn Fn(TensorId) -> String) -> fmt::Result {
        let Some(terms) = self.0.as_deref() else { return f.write_str("?") };
        if let Some(number) = self.number() {
            return write!(f, "{number}");
        }
        // The constant term sorts first, and reads best last.
        let (constant, others): (Vec<_>, Vec<_>) = terms.iter().partition(|term| term.0.is_empty());
        for (position, (factors, &coefficient)) in others.into_iter().chain(constant).enumerate() {
            f.write_str(match (position, coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let mut parts = Vec::new();
            if coefficient.unsigned_abs() != 1 || factors.is_empty() {
                parts.push(coefficient.unsigned_abs().to_string());
            }
            let stands_alone = coefficient == 1 && factors.len() == 1;
            parts.extend(factors.iter().map(|factor| factor.text(stands_alone, name_of)));
            f.write_str(&parts.join(" * "))?;
        }
        Ok(())
    }

    /// The sum of (sorted factors, coefficient), which is unknown if a term is missing.
    fn sum(terms: impl IntoIterator<Item = Option<(Vec<Factor>, i64)>>) -> Self {
        let merge = |mut sum: Polynomial, term: Option<(Vec<Factor>, i64)>| {
            let (factors, coefficient) = term?;
            let total = sum.entry(factors).or_default();
            *total = total.checked_add(coefficient)?;
            Some(sum)
        };
        let Some(mut sum) = terms.into_iter().try_fold(Polynomial::new(), merge) else {
            return Self::UNKNOWN;
        };
        sum.retain(|_, coefficient| *coefficient != 0);
        let sum = Self(Some(Arc::new(sum)));
        if sum.factor_count() <= MAX_FACTORS { sum } else { Self::UNKNOWN }
    }

    fn factor_count(&self) -> usize {
        let count = |factor: &Factor| match factor {
            Factor::Symbol(_) => 1,
            Factor::Quotient { dividend, .. } => 1 + dividend.factor_count(),
        };
        self.0.iter().flat_map(|terms| terms.keys()).flatten().map(count).sum()
    }

    /// `(a, b, c)`, if it is `a / b + c` for a number `c`.
    fn as_offset_quotient(&self) -> Option<(&Self, i64, i64)> {
        let terms = self.0.as_deref()?;
        let offset = terms.get(&Vec::new()).copied().unwrap_or(0);
        let mut others = terms.iter().filter(|(factors, _)| !factors.is_empty());
        let (factors, &coefficient) = others.next().filter(|_| others.next().is_none())?;
        match (&factors[..], coefficient) {
            ([Factor::Quotient { dividend, divisor }], 1) => Some((dividend, *divisor, offset)),
            _ => None,
        }
    }
}

impl Factor {
    fn text(&self, stands_alone: bool, name_of: &dyn Fn(TensorId) -> String) -> String {
        match self {
            Self::Symbol(Symbol { tensor, axis }) => format!("{}.{axis}", name_of(*tensor)),
            Self::Quotient { dividend, divisor } => {
                let dividend = dividend.display(name_of).to_string();
                let quotient = match dividend.contains(' ') {
                    true => format!("({dividend}) / {divisor}"),
                    false => format!("{dividend} / {divisor}"),
                };
                if stands_alone { quotient } else { format!("({quotient})") }
            }
        }
    }
}

impl From<i64> for Dim {
    fn from(number: i64) -> Self {
        Self::sum([Some((Vec::new(), number))])
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        i64::try_from(size).map_or(Self::UNKNOWN, Self::from)
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::sum([Some((vec![Factor::Symbol(symbol)], 1))])
    }
}

impl Add for &Dim {
    type Output = Dim;

    fn add(self, other: Self) -> Dim {
        let (Some(left), Some(right)) = (&self.0, &other.0) else { return Dim::UNKNOWN };
        Dim::sum(left.iter().chain(&**right).map(|(factors, &n)| Some((factors.clone(), n))))
    }
}

impl Sub for &Dim {
    type Output = Dim;

    fn sub(self, other: Self) -> Dim {
        self.add(&other.mul(-1))
    }
}

impl Mul for &Dim {
    type Output = Dim;

    fn mul(self, other: Self) -> Dim {
        let (Some(left), Some(right)) = (&self.0, &other.0) else { return Dim::UNKNOWN };
        let pairs = left.iter().flat_map(|left| right.iter().map(move |right| (left, right)));
        Dim::sum(pairs.map(|((left, &left_scale), (right, &right_scale))| {
            let mut factors = [&left[..], right].concat();
            factors.sort_unstable();
            Some((factors, left_scale.checked_mul(right_scale)?))
        }))
    }
}

macro_rules! with_numbers {
    ($($operator:ident::$method:ident),+) => {$(
        impl $operator<i64> for &Dim {
            type Output = Dim;

            fn $method(self, number: i64) -> Dim {
                self.$method(&Dim::from(number))
            }
        }
    )+};
}

with_numbers!(Add::add, Sub::sub, Mul::mul);

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn axis(axis: usize) -> Dim {
        Symbol { tensor: TensorId(0), axis }.into()
    }

    /// A random expression, and its value by plain arithmetic.
    fn expression(rng: &mut SmallRng, sizes: [i64; 2], depth: usize) -> (Dim, i64) {
        if depth == 0 {
            let number = rng.random_range(-4..5i64);
            let index = rng.random_range(0..3);
            return sizes.get(index).map_or((number.into(), number), |&size| (axis(index), size));
        }
        let (left, left_value) = expression(rng, sizes, depth - 1);
        let other_depth = rng.random_range(0..depth);
        let (right, right_value) = expression(rng, sizes, other_depth);
        let divisor = rng.random_range(1..5);
        match rng.random_range(0..5) {
            0 => (&left + &right, left_value + right_value),
            1 => (&left - &right, left_value - right_value),
            2 => (&left * &right, left_value * right_value),
            _ => (left.floor_div(divisor), left_value.div_euclid(divisor)),
        }
    }

    #[test]
    fn the_normal_form_keeps_the_value() {
        let rng = &mut SmallRng::seed_from_u64(1);
        let mut known = 0;
        for _ in 0..3000 {
            let sizes = [rng.random_range(0..12), rng.random_range(0..12)];
            let (dim, value) = expression(rng, sizes, 4);
            if dim.is_known() {
                assert_eq!(
                    dim.evaluate(&|symbol| Some(sizes[symbol.axis])),
                    Some(value),
                    "{dim:?}"
                );
                known += 1;
            }
        }
        assert!(known > 2800, "only {known} expressions were small enough to follow");
    }

    #[test]
    fn what_cannot_be_followed_is_unknown_and_equals_nothing() {
        let squared = (0..10).fold(&axis(0) + &axis(1), |dim, _| &dim * &dim);
        let overflowed = &Dim::from(i64::MAX) + 1;
        for dim in [squared, overflowed, axis(0).floor_div(0), axis(0).exact_div(&axis(1))] {
            assert!(!dim.is_known() && !dim.surely_equals(&dim));
        }
    }

    #[test]
    fn sizes_print_as_formulas() {
        let area = &axis(0) * &axis(1);
        let cases = [
            (&(&axis(0) - 1).floor_div(2) + 1, "(x.0 + 1) / 2"),
            (&(&axis(0).floor_div(2) * 3) - 2, "3 * (x.0 / 2) - 2"),
            ((&area * 6).exact_div(&(&axis(0) * 2)), "3 * x.1"),
            (&area - &area, "0"),
        ];
        for (dim, text) in cases {
            assert_eq!(dim.display(&|_| "x".into()).to_string(), text);
        }
    }
}
