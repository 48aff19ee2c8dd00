//! Any reduction of any type, over axes that may be known only in a run.

use doppio_signatures::movement::{Axis, Strided};
use doppio_signatures::reduction::reduced_fact;

use crate::prelude::*;
use crate::support::axes::resolve_axes;
use crate::support::buffers::{collect, resized};
use crate::support::numbers::{
    exact_limits, floats, integers, is_integer, store_floats, store_integers,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reducer {
    Sum,
    Mean,
    Max,
    Min,
    Product,
    L1,
    L2,
    LogSumExp,
}

impl Reducer {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sum => "ReduceSum",
            Self::Mean => "ReduceMean",
            Self::Max => "ReduceMax",
            Self::Min => "ReduceMin",
            Self::Product => "ReduceProd",
            Self::L1 => "ReduceL1",
            Self::L2 => "ReduceL2",
            Self::LogSumExp => "ReduceLogSumExp",
        }
    }

    /// NaN wins every comparison, and the mean of nothing is 0.
    fn of_floats(self, group: &[f64]) -> f64 {
        let values = group.iter().copied();
        match self {
            Self::Sum => values.fold(0.0, |sum, x| sum + x),
            Self::Mean => Self::Sum.of_floats(group) / group.len().max(1) as f64,
            Self::Max => {
                values.fold(f64::NEG_INFINITY, |a, b| if b > a || b.is_nan() { b } else { a })
            }
            Self::Min => values.fold(f64::INFINITY, |a, b| if b < a || b.is_nan() { b } else { a }),
            Self::Product => values.product(),
            Self::L1 => values.fold(0.0, |sum, x| sum + x.abs()),
            Self::L2 => values.fold(0.0, |sum, x| sum + x * x).sqrt(),
            Self::LogSumExp => match Self::Max.of_floats(group) {
                top if top.is_finite() => top + values.map(|x| (x - top).exp()).sum::<f64>().ln(),
                top => top,
            },
        }
    }

    /// The extremes of nothing are the limits of the type.
    fn of_integers(self, group: &[i128], [least, greatest]: [i128; 2]) -> i128 {
        let values = group.iter().copied();
        match self {
            Self::Sum => values.sum(),
            Self::Mean => values.sum::<i128>() / group.len().max(1) as i128,
            Self::Max => values.fold(least, i128::max),
            Self::Min => values.fold(greatest, i128::min),
            Self::Product => values.fold(1, i128::wrapping_mul),
            Self::L1 => values.map(i128::abs).sum(),
            Self::L2 | Self::LogSumExp => {
                self.of_floats(&Vec::from_iter(values.map(|x| x as f64))) as i128
            }
        }
    }
}

/// `x, axes → y`.
#[derive(Debug)]
pub(super) struct Reduce {
    pub(super) reducer: Reducer,
    pub(super) keep: bool,
    /// Otherwise, with no axes each element is reduced on its own.
    pub(super) none_means_all: bool,
}

impl Routine for Reduce {
    fn name(&self) -> &'static str {
        self.reducer.name()
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let x = inputs[0];
        let fact = match (inputs[1].numbers(), x.rank()) {
            (Some(axes), _) if axes.is_empty() && !self.none_means_all => return vec![x.like()],
            (Some(axes), _) => reduced_fact(x, &axes, self.keep),
            (None, Some(rank)) if self.keep => {
                return vec![Fact::new(x.dtype, vec![Dim::UNKNOWN; rank])];
            }
            (None, _) => return vec![Fact::of_type(x.dtype)],
        };
        // This is how exporters count a tensor's elements.
        vec![match (self.reducer, x.dtype, &x.elements) {
            (Reducer::Product, Some(DType::I64), Some(sizes)) => {
                fact.with_elements([Dim::product(sizes)])
            }
            _ => fact,
        }]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let axes = resolve_axes(inputs.integers(1)?, x.rank())?;
        let is_reduced = |axis| axes.contains(&axis) || (axes.is_empty() && self.none_means_all);
        let sizes = x.shape().iter().enumerate();
        let shape = Shape::from_iter(sizes.filter_map(|(axis, &size)| match is_reduced(axis) {
            true => self.keep.then_some(1),
            false => Some(size),
        }));
        let y = resized(&mut outputs[0], x.dtype(), &shape)?;
        let walk = |reduced: bool| {
            let axes = Axis::of(x.shape()).into_iter().enumerate();
            axes.filter(|&(index, _)| is_reduced(index) == reduced).map(|(_, axis)| axis).collect()
        };
        let groups = Groups { starts: walk(false), members: walk(true) };
        if is_integer(x.dtype()) {
            let limits = exact_limits(x.dtype());
            let results =
                groups.reduce(&integers(x)?, |group| self.reducer.of_integers(group, limits));
            store_integers(&results?, y)
        } else {
            store_floats(&groups.reduce(&floats(x)?, |group| self.reducer.of_floats(group))?, y)
        }
    }
}

struct Groups {
    starts: Strided,
    /// From a group's start.
    members: Strided,
}

impl Groups {
    fn reduce<T: Copy>(&self, x: &[T], result_of: impl Fn(&[T]) -> T) -> Result<Vec<T>> {
        let mut results = collect((0..self.starts.count()).map(|_| result_of(&[])))?;
        let mut group = Vec::new();
        for (result, start) in results.iter_mut().zip(self.starts.positions(0)) {
            cancellation_point(self.members.count() * ELEMENT_WORK);
            group.clear();
            group.extend(self.members.positions(0).map(|member| x[start + member]));
            *result = result_of(&group);
        }
        Ok(results)
    }
}
