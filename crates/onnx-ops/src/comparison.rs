//! Operators that give a flag for each element.

use crate::prelude::*;
use crate::support::elementwise::{Pairwise, broadcast, broadcast_fact, combine};
use crate::support::numbers::floats;

macro_rules! comparisons {
    ($($name:ident = $function:literal, $operator:tt;)+) => {
        register_operator! {
            $($name = |node| compare(node, $function, Pairwise {
                name: stringify!($name),
                floats: |a, b| (a $operator b).into(),
                integers: |a, b| Some((a $operator b).into()),
                output: Some(DType::Bool),
            }), inputs: 2, since: 7, widens_halves: true;)+
        }
    };
}

comparisons! {
    Equal = "EQ", ==;
    Less = "LT", <;
    LessOrEqual = "LE", <=;
    Greater = "GT", >;
    GreaterOrEqual = "GE", >=;
}

register_operator! {
    IsNaN = |node| node.apply(IsNaN), widens_halves: true;
    IsInf = |node| node.apply(IsInf {
        negative: node.attr_or("detect_negative", true)?,
        positive: node.attr_or("detect_positive", true)?,
    });
}

fn compare(node: &mut Node, function: &str, formula: Pairwise) -> Result<Value> {
    use DType::{Bool, F32, F64, I32, I64};
    if function == "EQ" && node.dtype(node.input(0)?)? == DType::String {
        return node.apply(EqualStrings);
    }
    formula.or_function(node, function, &[F32, F64, I32, I64, Bool])
}

#[derive(Debug)]
struct EqualStrings;

impl Routine for EqualStrings {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![broadcast_fact(inputs[0], inputs[1]).retyped(DType::Bool)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let layout = broadcast(inputs.tensor(0)?, inputs.tensor(1)?)?;
        let strings = |index| inputs.tensor(index)?.data::<ByteString>().map(Vec::from_iter);
        let flags = combine(&layout, &strings(0)?, &strings(1)?, |a, b| a == b)?;
        outputs[0].tensor_mut().assign(&layout.shape, &flags)
    }
}

#[derive(Debug)]
struct IsNaN;

impl Routine for IsNaN {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(DType::Bool)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        flag_each(inputs.tensor(0)?, &mut outputs[0], f64::is_nan)
    }
}

#[derive(Debug)]
struct IsInf {
    negative: bool,
    positive: bool,
}

impl Routine for IsInf {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(DType::Bool)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        flag_each(inputs.tensor(0)?, &mut outputs[0], |x| {
            x.is_infinite() && if x < 0.0 { self.negative } else { self.positive }
        })
    }
}

fn flag_each(x: &Tensor, output: &mut Blob, holds: impl Fn(f64) -> bool) -> Result<()> {
    let flags = output.tensor_mut().resized::<bool>(x.shape())?.iter_mut();
    match x.dtype() {
        DType::F32 => flags.zip(x.data::<f32>()?).for_each(|(flag, &x)| *flag = holds(x.into())),
        _ => flags.zip(floats(x)?).for_each(|(flag, x)| *flag = holds(x)),
    }
    Ok(())
}
