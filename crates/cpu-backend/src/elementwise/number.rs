//! The arithmetic of each element type.

use doppio_kernels::elementwise::{self as kernels, Operand};
use doppio_tensor::Scalar;

use super::loops::{Kernel, each_pair};

/// A type that `Add`, `Sub`, `Mul` and `Div` take. Integers wrap.
pub(super) trait Number: Scalar {
    const ADD: Kernel<Self>;
    const SUB: Kernel<Self>;
    const MUL: Kernel<Self>;
    /// Integer divisors must not be 0.
    const DIV: Kernel<Self>;
    const MINUS_ONE: Self;

    fn plus(self, other: Self) -> Self;
}

impl Number for f32 {
    const ADD: Kernel<Self> = kernels::add;
    const SUB: Kernel<Self> = kernels::sub;
    const MUL: Kernel<Self> = kernels::mul;
    const DIV: Kernel<Self> = kernels::div;
    const MINUS_ONE: Self = -1.0;

    fn plus(self, other: Self) -> Self {
        self + other
    }
}

macro_rules! numbers {
    ($($type:ty: $add:path, $sub:path, $mul:path, $div:path;)+) => {$(
        impl Number for $type {
            const ADD: Kernel<Self> = |operands, y| each_pair(operands, y, $add);
            const SUB: Kernel<Self> = |operands, y| each_pair(operands, y, $sub);
            const MUL: Kernel<Self> = |operands, y| each_pair(operands, y, $mul);
            const DIV: Kernel<Self> = |operands, y| each_pair(operands, y, $div);
            const MINUS_ONE: Self = -1i8 as Self;

            fn plus(self, other: Self) -> Self {
                $add(self, other)
            }
        }
    )+};
}

numbers! {
    f64: std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul, std::ops::Div::div;
    i32: i32::wrapping_add, i32::wrapping_sub, i32::wrapping_mul, i32::wrapping_div;
    i64: i64::wrapping_add, i64::wrapping_sub, i64::wrapping_mul, i64::wrapping_div;
}

/// Whether computing `output` would divide an integer by 0.
pub(super) fn divides_by_zero<T: Number>(divisor: Operand<T>, output: &[T]) -> bool {
    let divisors = if let Operand::Slice(values) = divisor { values } else { output };
    !T::DTYPE.is_float() && !output.is_empty() && divisors.contains(&T::default())
}

/// Sums by halves, so that rounding errors grow slowly, and in lanes, so that it vectorises.
pub(super) fn sum<T: Number>(values: &[T]) -> T {
    const LANES: usize = 16;
    if values.len() > 64 * LANES {
        let (left, right) = values.split_at((values.len() / 2).next_multiple_of(LANES));
        return sum(left).plus(sum(right));
    }
    let (rows, rest) = values.as_chunks::<LANES>();
    let rest = rest.iter().copied().fold(T::default(), T::plus);
    let lanes = rows
        .iter()
        .copied()
        .reduce(|sums, row| std::array::from_fn(|lane| sums[lane].plus(row[lane])));
    lanes.map_or(rest, |lanes| lanes.into_iter().fold(rest, T::plus))
}
