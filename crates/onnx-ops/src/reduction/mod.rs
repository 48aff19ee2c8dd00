//! Reducing a tensor over some of its axes.
//!
//! Fixed axes and a common type make a call of the function of the same name. All else is [`Reduce`].

mod extreme;
mod general;

use self::general::{Reduce, Reducer};
use crate::prelude::*;
use crate::support::axes::input_or_attribute;
use crate::support::elementwise::TUNED;
use crate::support::in_place::in_place;

macro_rules! reductions {
    ($($name:ident = $import:expr;)+) => {
        register_operator! {
            $($name = $import, inputs: 1..=2, widens_halves: true;)+
        }
    };
}

reductions! {
    ReduceSum = |node| plain(node, Reducer::Sum);
    ReduceMean = |node| plain(node, Reducer::Mean);
    ReduceMax = |node| plain(node, Reducer::Max);
    ReduceMin = |node| plain(node, Reducer::Min);
    ReduceProd = |node| plain(node, Reducer::Product);
    ReduceL1 = |node| plain(node, Reducer::L1);
    ReduceL2 = |node| plain(node, Reducer::L2);
    ReduceLogSumExp = |node| plain(node, Reducer::LogSumExp);
    ReduceSumSquare = sum_square;
    ReduceLogSum = log_sum;
}

fn plain(node: &mut Node, reducer: Reducer) -> Result<Value> {
    reduce(node, node.input(0)?, reducer)
}

fn sum_square(node: &mut Node) -> Result<Value> {
    let squares = node.op("Mul", &[node.input(0)?; 2])?;
    reduce(node, squares, Reducer::Sum)
}

fn log_sum(node: &mut Node) -> Result<Value> {
    let sum = plain(node, Reducer::Sum)?;
    node.op("Log", &[sum])
}

/// Reduces `x` over the node's axes.
fn reduce(node: &mut Node, x: Value, reducer: Reducer) -> Result<Value> {
    let keep = node.attr_or("keepdims", true)?;
    let none_means_all = !node.attr_or("noop_with_empty_axes", false)?;
    let axes = input_or_attribute(node, 1, "axes")?.map_or_else(|| node.integers(&[]), Ok)?;
    let dtype = node.dtype(x)?;
    let has_function = match reducer {
        Reducer::Product | Reducer::LogSumExp => false,
        Reducer::L2 => matches!(dtype, DType::F32 | DType::F64),
        _ => TUNED.contains(&dtype),
    };
    let fixed = node.fact(axes).numbers().filter(|axes| none_means_all || !axes.is_empty());
    let Some(fixed) = fixed.filter(|_| has_function) else {
        return Ok(node.run(Reduce { reducer, keep, none_means_all }, &[x, axes]));
    };
    let may_be_of_nothing = may_be_empty(node.fact(x), &fixed);
    let config = FuncConfig::new().with("axes", fixed)?.with("keepdims", keep)?;
    let y = node.call(reducer.name(), config, &[x])?;
    Ok(match reducer {
        _ if !may_be_of_nothing || !dtype.is_float() => y,
        Reducer::Max => node.run(IfEmpty(f64::NEG_INFINITY), &[y, x]),
        Reducer::Min => node.run(IfEmpty(f64::INFINITY), &[y, x]),
        _ => y,
    })
}

/// Whether one of these axes, or of all if there are none, may have no elements.
fn may_be_empty(x: &Fact, axes: &[i64]) -> bool {
    let Some(dims) = x.ranked() else { return true };
    let may_be_zero = |dim: &Dim| dim.number().is_none_or(|size| size == 0);
    match axes {
        [] => dims.iter().any(may_be_zero),
        _ => axes
            .iter()
            .flat_map(|&axis| resolve_axis(axis, dims.len()))
            .any(|at| may_be_zero(&dims[at])),
    }
}

/// `y, x → y`: fills `y` with a number if `x` is empty. The functions' extremes of nothing are
/// finite, and the standard's are not.
#[derive(Debug)]
struct IfEmpty(f64);

impl Routine for IfEmpty {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        if inputs.tensor(1)?.is_empty() {
            let y = outputs[0].tensor_mut();
            match y.dtype() {
                DType::F32 => y.data_mut()?.fill(self.0 as f32),
                _ => y.data_mut()?.fill(self.0),
            }
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        in_place()
    }
}
