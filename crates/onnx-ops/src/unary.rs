//! Mathematical functions of one tensor.

use crate::prelude::*;
use crate::support::elementwise::Pointwise;
use crate::support::numbers::is_integer;

/// Registers formulas that have a function of the same name for `float32`, or that have none.
macro_rules! formulas {
    ($import:ident: $($name:ident = $formula:expr;)+) => {
        register_operator! {
            $($name = |node| $import(node, Pointwise::new(stringify!($name), $formula)), widens_halves: true;)+
        }
    };
}

formulas! { tuned:
    Ceil = f64::ceil;
    Floor = f64::floor;
    Reciprocal = f64::recip;
    Sqrt = f64::sqrt;
    Exp = f64::exp;
    Log = f64::ln;
    Log1p = f64::ln_1p;
    Erf = libm::erf;
    Sin = f64::sin;
    Cos = f64::cos;
    Tan = f64::tan;
    Asin = f64::asin;
    Acos = f64::acos;
    Atan = f64::atan;
    Sinh = f64::sinh;
    Cosh = f64::cosh;
}

formulas! { rare:
    Round = f64::round_ties_even;
    // The function of this name gives 0 for NaN.
    Sign = |x: f64| if x == 0.0 { 0.0 } else { x.signum() };
    Expm1 = f64::exp_m1;
    Asinh = libm::asinh;
    Acosh = libm::acosh;
    Atanh = libm::atanh;
}

register_operator! {
    Neg = neg, widens_halves: true;
    Abs = abs, widens_halves: true;
}

fn tuned(node: &mut Node, formula: Pointwise) -> Result<Value> {
    formula.or_function(node, FuncConfig::new())
}

fn rare(node: &mut Node, formula: Pointwise) -> Result<Value> {
    node.apply(formula)
}

fn neg(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    if !is_integer(node.dtype(x)?) {
        return tuned(node, Pointwise::new("Negative", |x| -x));
    }
    let zero = node.number(0.0, x)?;
    node.op("Sub", &[zero, x])
}

fn abs(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    match node.dtype(x)? {
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => Ok(x),
        dtype if is_integer(dtype) => {
            let negated = neg(node)?;
            node.op("Max", &[x, negated])
        }
        _ => tuned(node, Pointwise::new("Abs", f64::abs)),
    }
}
