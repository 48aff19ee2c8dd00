//! Writing into parts of a tensor, in place.

use super::indices::{Indexing, Parts};
use crate::prelude::*;
use crate::support::buffers::collect;
use crate::support::choice::choice;
use crate::support::in_place::{in_place, updated};
use crate::support::moving::scatter;
use crate::support::numbers::{floats, integers, is_integer, store_floats, store_integers};
use crate::support::sizes::{around, replaced};

register_operator! {
    Scatter = scatter_elements, inputs: 3;
    ScatterElements = scatter_elements, inputs: 3;
    ScatterND = |node| add_scatter(node, Indexing::Tuples { batch_axes: 0 }), inputs: 3;
    TensorScatter = |node| {
        let wraps = choice(node, "mode", &[("linear", false), ("circular", true)])?;
        node.apply(TensorScatter { axis: node.attr_or("axis", -2)?, wraps })
    }, inputs: 2..=3;
}

fn scatter_elements(node: &mut Node) -> Result<Value> {
    add_scatter(node, Indexing::Elements { axis: node.attr_or("axis", 0)? })
}

fn add_scatter(node: &mut Node, indexing: Indexing) -> Result<Value> {
    let reductions = [
        ("none", None),
        ("add", Some(Reduction::Add)),
        ("mul", Some(Reduction::Mul)),
        ("max", Some(Reduction::Max)),
        ("min", Some(Reduction::Min)),
        ("mean", Some(Reduction::Mean)),
    ];
    node.apply(Scatter { indexing, reduction: choice(node, "reduction", &reductions)? })
}

/// How an update combines with what is there.
#[derive(Clone, Copy, Debug)]
enum Reduction {
    Add,
    Mul,
    Max,
    Min,
    /// Of the old value and all its updates. Integers round down.
    Mean,
}

impl Reduction {
    fn of_floats(self, old: f64, new: f64) -> f64 {
        match self {
            Self::Add | Self::Mean => old + new,
            Self::Mul => old * new,
            Self::Max if new > old => new,
            Self::Min if new < old => new,
            _ if new.is_nan() => new,
            _ => old,
        }
    }

    fn of_integers(self, old: i128, new: i128) -> i128 {
        match self {
            Self::Add | Self::Mean => old.wrapping_add(new),
            Self::Mul => old.wrapping_mul(new),
            Self::Max => old.max(new),
            Self::Min => old.min(new),
        }
    }

    fn apply(self, parts: &Parts, updates: &Tensor, y: &mut Tensor) -> Result<()> {
        updates.expect_dtype(&[y.dtype()]).context("input 2")?;
        let mut counts = Vec::new();
        if matches!(self, Self::Mean) {
            counts = collect(std::iter::repeat_n(1usize, y.len() / parts.run.max(1)))?;
            parts
                .offsets
                .iter()
                .filter(|_| parts.run > 0)
                .for_each(|at| counts[at / parts.run] += 1);
        }
        let counts = counts.iter().flat_map(|&count| std::iter::repeat_n(count, parts.run));
        if y.dtype() == DType::F32 && !matches!(self, Self::Mean) {
            let formula = |old: f32, new: f32| self.of_floats(old.into(), new.into()) as f32;
            combine(parts, updates.data()?, y.data_mut()?, formula);
            Ok(())
        } else if is_integer(y.dtype()) {
            let mut all = integers(y)?;
            combine(parts, &integers(updates)?, &mut all, |old, new| self.of_integers(old, new));
            all.iter_mut()
                .zip(counts)
                .for_each(|(sum, count)| *sum = sum.div_euclid(count as i128));
            store_integers(&all, y)
        } else {
            let mut all = floats(y)?;
            combine(parts, &floats(updates)?, &mut all, |old, new| self.of_floats(old, new));
            all.iter_mut().zip(counts).for_each(|(sum, count)| *sum /= count as f64);
            store_floats(&all, y)
        }
    }
}

fn combine<T: Copy>(parts: &Parts, updates: &[T], y: &mut [T], formula: impl Fn(T, T) -> T) {
    for (updates, &at) in updates.chunks_exact(parts.run.max(1)).zip(&parts.offsets) {
        cancellation_point(updates.len() + ELEMENT_WORK);
        y[at..].iter_mut().zip(updates).for_each(|(old, &new)| *old = formula(*old, new));
    }
}

/// `x, indices, updates → y`. Without a reduction, the last update of an element counts.
#[derive(Debug)]
struct Scatter {
    indexing: Indexing,
    reduction: Option<Reduction>,
}

impl Routine for Scatter {
    fn name(&self) -> &'static str {
        match self.indexing {
            Indexing::Elements { .. } => "ScatterElements",
            Indexing::Tuples { .. } => "ScatterND",
        }
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let y = updated(outputs)?;
        let parts = self.indexing.parts(y, inputs)?;
        let updates = inputs.tensor(2)?;
        updates.expect_shape(&parts.shape).context("input 2")?;
        match self.reduction {
            Some(reduction) => reduction.apply(&parts, updates, y),
            None => scatter(updates, &parts.offsets, parts.run, y),
        }
    }

    fn properties(&self) -> Properties {
        in_place()
    }
}

/// `cache, update[, starts] → cache`: writes each example's update along an axis, from its start.
#[derive(Debug)]
struct TensorScatter {
    axis: i64,
    /// Whether the cache is a ring.
    wraps: bool,
}

impl Routine for TensorScatter {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let cache = updated(outputs)?;
        let update = inputs.tensor(1)?;
        let axis = cache.axis(self.axis)?;
        ensure!(axis > 0, "`axis` must not be that of the batch");
        let [outer, capacity, inner] = around(cache.shape(), axis);
        let len = update.shape().get(axis).map_or(0, |&len| len.min(capacity));
        update.expect_shape(&replaced(cache.shape(), axis, len)).context("input 1")?;
        if update.is_empty() {
            return Ok(());
        }
        let batch = cache.shape()[0];
        let mut starts = vec![0; batch];
        if let Some(given) = inputs.optional(2)? {
            given.expect_len(batch).context("input 2")?;
            for (start, index) in starts.iter_mut().zip(inputs.integers(2)?) {
                let fits = self.wraps || (0..=(capacity - len) as i64).contains(&index);
                ensure!(fits, "{len} positions from {index} do not fit a cache of {capacity}");
                *start = index.rem_euclid(capacity as i64) as usize;
            }
        }
        let offset = |step: usize| {
            let row = step / len;
            let position = (starts[row / (outer / batch)] + step % len) % capacity;
            (row * capacity + position) * inner
        };
        scatter(update, &Vec::from_iter((0..outer * len).map(offset)), inner, cache)
    }

    fn properties(&self) -> Properties {
        in_place()
    }
}
