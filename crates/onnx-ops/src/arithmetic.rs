//! Arithmetic on two or more tensors, with NumPy's broadcasting.

use doppio_kernels::elementwise as kernels;

use crate::prelude::*;
use crate::support::elementwise::{Pairwise, TUNED, Vectorized};

register_operator! {
    Add = |node| binary(node, ADD), inputs: 2, since: 7, widens_halves: true;
    Sub = |node| binary(node, SUB), inputs: 2, since: 7, widens_halves: true;
    Mul = |node| binary(node, MUL), inputs: 2, since: 7, widens_halves: true;
    Div = |node| binary(node, DIV), inputs: 2, since: 7, widens_halves: true;
    Sum = |node| fold(node, "Add"), inputs: 1.., widens_halves: true;
    Mean = mean, inputs: 1.., widens_halves: true;
    Max = |node| extreme(node, MAX), inputs: 1.., widens_halves: true;
    Min = |node| extreme(node, MIN), inputs: 1.., widens_halves: true;
    Clip = clip, inputs: 1..=3, widens_halves: true;
    Pow = pow, inputs: 2, since: 7, widens_halves: true;
    Mod = |node| node.apply(if node.attr_or("fmod", false)? { REMAINDER } else { MODULO }),
        inputs: 2, widens_halves: true;
}

const ADD: Pairwise =
    Pairwise { name: "Add", floats: |a, b| a + b, integers: |a, b| Some(a + b), output: None };
const SUB: Pairwise =
    Pairwise { name: "Sub", floats: |a, b| a - b, integers: |a, b| Some(a - b), output: None };
const MUL: Pairwise = Pairwise {
    name: "Mul",
    floats: |a, b| a * b,
    integers: |a, b| Some(a.wrapping_mul(b)),
    output: None,
};
const DIV: Pairwise =
    Pairwise { name: "Div", floats: |a, b| a / b, integers: i128::checked_div, output: None };

const POW: Pairwise =
    Pairwise { name: "Pow", floats: f64::powf, integers: integer_power, output: None };

/// It has the sign of the dividend.
const REMAINDER: Pairwise =
    Pairwise { name: "Mod", floats: |a, b| a % b, integers: i128::checked_rem, output: None };

/// It has the sign of the divisor.
const MODULO: Pairwise = Pairwise {
    name: "Mod",
    floats: |a, b| match a % b {
        0.0 => 0f64.copysign(b),
        rest if (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    },
    integers: |a, b| Some((a.checked_rem(b)? + b) % b),
    output: None,
};

const MAX: Vectorized = Vectorized {
    formula: Pairwise {
        name: "Max",
        floats: |a, b| if a >= b || a.is_nan() { a } else { b },
        integers: |a, b| Some(a.max(b)),
        output: None,
    },
    kernel: kernels::max,
    sizes: |a, b| ordered(a, b).map_or(Dim::UNKNOWN, |[_, larger]| larger.clone()),
};

const MIN: Vectorized = Vectorized {
    formula: Pairwise {
        name: "Min",
        floats: |a, b| if a <= b || a.is_nan() { a } else { b },
        integers: |a, b| Some(a.min(b)),
        output: None,
    },
    kernel: kernels::min,
    sizes: |a, b| ordered(a, b).map_or(Dim::UNKNOWN, |[smaller, _]| smaller.clone()),
};

/// The smaller and the larger, if they are the same in every run.
fn ordered<'a>(a: &'a Dim, b: &'a Dim) -> Option<[&'a Dim; 2]> {
    [[a, b], [b, a]].into_iter().find(|&[smaller, larger]| (larger - smaller).is_non_negative())
}

/// By repeated squaring. A negative exponent gives a fraction, which is rounded towards 0.
fn integer_power(base: i128, exponent: i128) -> Option<i128> {
    let mut square = if exponent < 0 { 1i128.checked_div(base)? } else { base };
    let mut bits = exponent.unsigned_abs();
    let mut power = 1i128;
    while bits > 0 {
        if bits & 1 == 1 {
            power = power.wrapping_mul(square);
        }
        square = square.wrapping_mul(square);
        bits >>= 1;
    }
    Some(power)
}

fn binary(node: &mut Node, formula: Pairwise) -> Result<Value> {
    formula.or_function(node, formula.name, TUNED)
}

/// Combines all inputs with an operator of two, from left to right.
fn fold(node: &mut Node, operator: &str) -> Result<Value> {
    let inputs = node.inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |so_far, &next| node.op(operator, &[so_far, next]))
}

fn mean(node: &mut Node) -> Result<Value> {
    let sum = fold(node, "Add")?;
    let count = node.number(node.inputs()?.len() as f64, sum)?;
    node.op("Div", &[sum, count])
}

fn extreme(node: &mut Node, routine: Vectorized) -> Result<Value> {
    let inputs = node.inputs()?;
    Ok(inputs[1..].iter().fold(inputs[0], |so_far, &next| node.run(routine, &[so_far, next])))
}

/// Where the limits cross, the upper one wins.
fn clip(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let mut limit = |index: usize, name: &str| match node.find_attr::<f32>(name)? {
        Some(number) => node.number(number.into(), x).map(Some),
        None => Ok(node.optional_input(index)),
    };
    let low = limit(1, "min")?;
    let high = limit(2, "max")?;
    let fixed = |limit: Option<Value>, default: f32| match limit {
        Some(limit) => node.tensor(limit)?.item::<f32>().ok(),
        None => Some(default),
    };
    let limits = fixed(low, f32::NEG_INFINITY).zip(fixed(high, f32::INFINITY));
    if let (DType::F32, Some((min, max))) = (node.dtype(x)?, limits) {
        return node.call("Clip", FuncConfig::new().with("min", min)?.with("max", max)?, &[x]);
    }
    let raised = low.map_or(x, |low| node.run(MAX, &[x, low]));
    Ok(high.map_or(raised, |high| node.run(MIN, &[raised, high])))
}

fn pow(node: &mut Node) -> Result<Value> {
    let base = node.input(0)?;
    let exponent = node.input(1)?;
    // An exponent with more dimensions than the base adds some to the result.
    let keeps_shape = node.rank(exponent).is_some_and(|rank| rank <= node.rank(base).unwrap_or(0));
    if node.dtype(base)? == DType::F32 && keeps_shape && node.tensor(exponent).is_some() {
        let exponent = node.cast(exponent, DType::F32)?;
        if let Some(number) = node.tensor(exponent).and_then(|tensor| tensor.item::<f32>().ok()) {
            return node.call("PowScalar", FuncConfig::new().with("exponent", number)?, &[base]);
        }
    }
    node.apply(POW)
}
