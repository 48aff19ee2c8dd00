//! Where the largest or smallest element along an axis is.

use std::cmp::Ordering;

use doppio_signatures::reduction::reduced_fact;

use crate::prelude::*;
use crate::support::lanes::Lanes;
use crate::support::numbers::{floats, integers, is_integer};

register_operator! {
    ArgMax = |node| import(node, Ordering::Greater), widens_halves: true;
    ArgMin = |node| import(node, Ordering::Less), widens_halves: true;
}

fn import(node: &mut Node, wanted: Ordering) -> Result<Value> {
    node.apply(Extreme {
        wanted,
        axis: node.attr_or("axis", 0)?,
        keep: node.attr_or("keepdims", true)?,
        last: node.attr_or("select_last_index", false)?,
    })
}

/// `x → indices`. As in NumPy, NaN is beyond every number.
#[derive(Debug)]
struct Extreme {
    wanted: Ordering,
    axis: i64,
    keep: bool,
    /// Whether the last of equals counts, rather than the first.
    last: bool,
}

impl Extreme {
    fn find<T: PartialOrd>(&self, x: &[T], lanes: Lanes, indices: &mut [i64]) {
        let is_nan = |value: &T| value.partial_cmp(value).is_none();
        let beats = |new: &T, old: &T| match new.partial_cmp(old) {
            Some(Ordering::Equal) => self.last,
            Some(order) => order == self.wanted,
            None => is_nan(new) && (self.last || !is_nan(old)),
        };
        for (index, lane) in indices.iter_mut().zip(lanes.iter()) {
            let values = (0..).zip(lane.map(|at| &x[at]));
            let best = values.reduce(|old, new| if beats(new.1, old.1) { new } else { old });
            *index = best.map_or(0, |(index, _)| index);
        }
    }
}

impl Routine for Extreme {
    fn name(&self) -> &'static str {
        if self.wanted.is_gt() { "ArgMax" } else { "ArgMin" }
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![reduced_fact(inputs[0], &[self.axis], self.keep).retyped(DType::I64)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let lanes = Lanes::of(x, self.axis)?;
        let mut shape = Shape::from_slice(x.shape());
        shape[lanes.axis] = 1;
        ensure!(lanes.len > 0 || shape.contains(&0), "axis {} of {x} is empty", self.axis);
        if !self.keep {
            shape.remove(lanes.axis);
        }
        let indices = outputs[0].tensor_mut().resized(&shape)?;
        match x.dtype() {
            DType::F32 => self.find(x.data::<f32>()?, lanes, indices),
            dtype if is_integer(dtype) => self.find(&integers(x)?, lanes, indices),
            _ => self.find(&floats(x)?, lanes, indices),
        }
        Ok(())
    }
}
