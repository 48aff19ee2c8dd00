//! Running totals along an axis.

use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::lanes::Lanes;
use crate::support::numbers::{floats, integers, is_integer, store_floats, store_integers};

register_operator! {
    CumSum = |node| import(node, node.input(1)?, Total::Sum), inputs: 2, widens_halves: true;
    CumProd = |node| import(node, node.input(1)?, Total::Product), inputs: 2, widens_halves: true;
    LogCumSumExp = |node| {
        let axis = node.integers(&[node.attr_or("axis", 0)?])?;
        import(node, axis, Total::LogSumExp)
    }, widens_halves: true;
}

fn import(node: &mut Node, axis: Value, total: Total) -> Result<Value> {
    let exclusive = node.attr_or("exclusive", false)?;
    let reverse = node.attr_or("reverse", false)?;
    Ok(node.run(Cumulative { total, exclusive, reverse }, &[node.input(0)?, axis]))
}

#[derive(Clone, Copy, Debug)]
enum Total {
    Sum,
    Product,
    LogSumExp,
}

/// `x, axis → y`.
#[derive(Debug)]
struct Cumulative {
    total: Total,
    /// Whether an element is left out of its own total.
    exclusive: bool,
    reverse: bool,
}

impl Cumulative {
    fn scan<T: Copy>(&self, mut x: Vec<T>, lanes: Lanes, start: T, join: fn(T, T) -> T) -> Vec<T> {
        let mut step = |before: T, at: usize| {
            let after = join(before, x[at]);
            x[at] = if self.exclusive { before } else { after };
            after
        };
        for lane in lanes.iter() {
            if self.reverse {
                lane.rfold(start, &mut step)
            } else {
                lane.fold(start, &mut step)
            };
        }
        x
    }
}

impl Routine for Cumulative {
    fn name(&self) -> &'static str {
        match self.total {
            Total::Sum => "CumSum",
            Total::Product => "CumProd",
            Total::LogSumExp => "LogCumSumExp",
        }
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let lanes = Lanes::of(x, inputs.integer(1)?.context("input 1 is missing")?)?;
        let y = resized(&mut outputs[0], x.dtype(), x.shape())?;
        let of_integers = |start, join| integers(x).map(|x| self.scan(x, lanes, start, join));
        let of_floats = |start, join| floats(x).map(|x| self.scan(x, lanes, start, join));
        match (self.total, is_integer(x.dtype())) {
            (Total::Sum, true) => store_integers(&of_integers(0, i128::wrapping_add)?, y),
            (Total::Product, true) => store_integers(&of_integers(1, i128::wrapping_mul)?, y),
            (Total::Sum, false) => store_floats(&of_floats(0.0, |a, b| a + b)?, y),
            (Total::Product, false) => store_floats(&of_floats(1.0, |a, b| a * b)?, y),
            (Total::LogSumExp, _) => store_floats(&of_floats(f64::NEG_INFINITY, log_add_exp)?, y),
        }
    }
}

/// `ln(eᵃ + eᵇ)`, without overflow.
fn log_add_exp(a: f64, b: f64) -> f64 {
    // Equal infinities have no difference.
    let distance = if a == b { 0.0 } else { (a - b).abs() };
    a.max(b) + (-distance).exp().ln_1p()
}
