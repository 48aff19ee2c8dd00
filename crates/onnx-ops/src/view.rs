//! Operators that give the same elements another shape.
//!
//! Each updates its input in place, so it moves no data unless something else still reads that.

use doppio_symbolic::MAX_RANK;
use doppio_tensor::element_count;

use crate::prelude::*;
use crate::support::axes::{input_or_attribute, resolve_axes};
use crate::support::in_place::updated;
use crate::support::sizes::{shaped, size_dims};

register_operator! {
    Reshape = |node| node.apply(Reshape { keeps_zeros: node.attr_or("allowzero", false)? }),
        inputs: 2, since: 5;
    Flatten = |node| node.apply(Flatten { axis: node.attr_or("axis", 1)? });
    Squeeze = |node| with_axes(node, Squeeze), inputs: 1..=2;
    Unsqueeze = |node| with_axes(node, Unsqueeze), inputs: 1..=2;
}

fn with_axes(node: &mut Node, routine: impl Routine) -> Result<Value> {
    let mut inputs = vec![node.input(0)?];
    inputs.extend(input_or_attribute(node, 1, "axes")?);
    Ok(node.run(routine, &inputs))
}

fn view() -> Properties {
    Properties { view: true, overwrites: Some(0), ..Properties::default() }
}

/// The fact of `x` with these dimensions, if they are known.
fn viewed(x: &Fact, dims: Option<Vec<Dim>>) -> Vec<Fact> {
    let fact = shaped(x.dtype, dims);
    vec![match x.elements.clone() {
        Some(elements)
            if fact
                .shape()
                .is_some_and(|shape| element_count(&shape).ok() == Some(elements.len())) =>
        {
            fact.with_elements(elements)
        }
        _ => fact,
    }]
}

/// `x, sizes → y`. A size of -1 takes what is left, and 0 keeps that of `x` unless it `keeps_zeros`.
#[derive(Debug)]
struct Reshape {
    keeps_zeros: bool,
}

impl Reshape {
    fn dims(&self, x: &Fact, sizes: &Fact) -> Option<Vec<Dim>> {
        let Some(sizes) = &sizes.elements else { return size_dims(sizes) };
        // A size that is a formula is taken for itself. Where it is 0 in a run and so keeps the size
        // of `x`, exporters mean that size, which is 0 as well.
        let size = |(axis, size): (usize, &Dim)| match size.number() {
            Some(0) if !self.keeps_zeros => {
                x.leading(axis + 1).and_then(|mut dims| dims.pop()).unwrap_or(Dim::UNKNOWN)
            }
            Some(..0) => Dim::UNKNOWN,
            _ => size.clone(),
        };
        let mut dims = Vec::from_iter(sizes.iter().enumerate().map(size));
        let open = sizes.iter().position(|size| size.number() == Some(-1));
        if let Some((open, old)) = open.zip(x.ranked()) {
            let others = Dim::product(dims[..open].iter().chain(&dims[open + 1..]));
            dims[open] = Dim::product(old).exact_div(&others);
        }
        Some(dims)
    }
}

impl Routine for Reshape {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        viewed(inputs[0], self.dims(inputs[0], inputs[1]))
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let sizes = inputs.integers(1)?;
        let x = updated(outputs)?;
        let refusal = || format!("cannot reshape {x} to {:?}", Vec::from_iter(sizes.clone()));
        let mut shape = Shape::new();
        let mut open = None;
        for (axis, size) in sizes.clone().enumerate() {
            shape.push(match size {
                0 if !self.keeps_zeros => *x.shape().get(axis).with_context(refusal)?,
                -1 if open.replace(axis).is_none() => 1,
                _ => usize::try_from(size).ok().with_context(refusal)?,
            });
        }
        if let Some(open) = open {
            shape[open] = x.len().checked_div(element_count(&shape)?).with_context(refusal)?;
        }
        ensure!(element_count(&shape)? == x.len(), refusal());
        x.reshape(&shape)
    }

    fn properties(&self) -> Properties {
        view()
    }
}

/// `x → y`: a matrix, whose rows are the axes before `axis`.
#[derive(Debug)]
struct Flatten {
    axis: i64,
}

impl Flatten {
    fn split<'a, T>(&self, dims: &'a [T]) -> Result<[&'a [T]; 2]> {
        let rank = dims.len();
        let axis = if self.axis == rank as i64 { rank } else { resolve_axis(self.axis, rank)? };
        Ok(dims.split_at(axis).into())
    }
}

impl Routine for Flatten {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let parts = inputs[0].ranked().and_then(|dims| self.split(dims).ok());
        let dims = parts.map_or([Dim::UNKNOWN; 2], |parts| parts.map(Dim::product));
        viewed(inputs[0], Some(dims.into()))
    }

    fn run(&self, _: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = updated(outputs)?;
        x.reshape(&self.split(x.shape())?.map(|part| part.iter().product()))
    }

    fn properties(&self) -> Properties {
        view()
    }
}

/// `x[, axes] → y`: drops those axes of size 1, or else all.
#[derive(Debug)]
struct Squeeze;

fn without<T: Clone>(dims: &[T], axes: &[usize]) -> impl Iterator<Item = T> {
    (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis].clone())
}

impl Routine for Squeeze {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let dims = || {
            let dims = inputs[0].ranked()?;
            let Some(axes) = inputs.get(1) else {
                let shape = inputs[0].shape()?;
                return Some(shape.into_iter().filter(|&size| size != 1).map(Dim::from).collect());
            };
            Some(without(dims, &resolve_axes(axes.numbers()?, dims.len()).ok()?).collect())
        };
        viewed(inputs[0], dims())
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = updated(outputs)?;
        let is_single = |&axis: &usize| x.shape()[axis] == 1;
        let axes = match inputs.optional(1)? {
            Some(_) => resolve_axes(inputs.integers(1)?, x.rank())?,
            None => (0..x.rank()).filter(is_single).collect(),
        };
        ensure!(axes.iter().all(is_single), "the axes {axes:?} of {x} do not all have size 1");
        x.reshape(&Shape::from_iter(without(x.shape(), &axes)))
    }

    fn properties(&self) -> Properties {
        view()
    }
}

/// `x, axes → y`: adds axes of size 1, at those positions of `y`.
#[derive(Debug)]
struct Unsqueeze;

fn with_ones<T: Clone + From<usize>>(
    dims: &[T],
    axes: impl ExactSizeIterator<Item = i64>,
) -> Result<impl Iterator<Item = T>> {
    let rank = dims.len() + axes.len();
    ensure!(rank <= MAX_RANK, "{rank} dimensions are too many");
    let axes = resolve_axes(axes, rank)?;
    let mut old = dims.iter().cloned();
    Ok((0..rank)
        .filter_map(move |axis| if axes.contains(&axis) { Some(1.into()) } else { old.next() }))
}

impl Routine for Unsqueeze {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let dims = || {
            let axes = inputs.get(1)?.numbers()?.into_iter();
            Some(with_ones(inputs[0].ranked()?, axes).ok()?.collect())
        };
        viewed(inputs[0], dims())
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = updated(outputs)?;
        let shape = Shape::from_iter(with_ones(x.shape(), inputs.integers(1)?)?);
        x.reshape(&shape)
    }

    fn properties(&self) -> Properties {
        view()
    }
}
