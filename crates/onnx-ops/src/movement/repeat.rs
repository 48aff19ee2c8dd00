//! Repeating a tensor, which is a view with strides of zero.

use doppio_signatures::movement::{Axis, Strided};

use crate::generate::with_repeated;
use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::elementwise::broadcast_fact;
use crate::support::moving::copy_view;
use crate::support::sizes::{any_sizes, size_dims, sizes};

register_operator! {
    Expand = |node| node.apply(Expand), inputs: 2;
    Tile = |node| node.apply(Tile), inputs: 2, since: 6;
}

/// `x, sizes → y`: broadcasts `x` against a shape.
#[derive(Debug)]
struct Expand;

impl Routine for Expand {
    fn access(&self, input: usize) -> Access {
        Access::moves_first(input)
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let x = inputs[0];
        let Some(dims) = size_dims(inputs[1]) else { return vec![Fact::of_type(x.dtype)] };
        vec![with_repeated(broadcast_fact(x, &Fact::new(x.dtype, dims)), x)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let wanted = sizes(inputs, 1)?;
        let rank = wanted.len().max(x.rank());
        let own = std::iter::repeat_n(Axis::repeat(1), rank - x.rank()).chain(Axis::of(x.shape()));
        let sizes = std::iter::repeat_n(&1, rank - wanted.len()).chain(&wanted);
        let mut shape = Shape::new();
        let mut view = Strided::default();
        for (own, &size) in own.zip(sizes) {
            ensure!(
                own.len == 1 || size == 1 || own.len == size,
                "cannot expand {x} to {wanted:?}"
            );
            let axis = if own.len == 1 { Axis::repeat(size) } else { own };
            shape.push(axis.len);
            view.push(axis);
        }
        copy_view(x, view, resized(&mut outputs[0], x.dtype(), &shape)?)
    }
}

/// `x, counts → y`: so many copies of `x` along each axis.
#[derive(Debug)]
struct Tile;

impl Routine for Tile {
    fn access(&self, input: usize) -> Access {
        Access::moves_first(input)
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let x = inputs[0];
        let tiled = || {
            let counts = size_dims(inputs[1])?;
            let dims = x.at_rank(counts.len())?;
            Some(Fact::new(x.dtype, dims.iter().zip(&counts).map(|(size, count)| size * count)))
        };
        vec![tiled().unwrap_or_else(|| any_sizes(x))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let counts = sizes(inputs, 1)?;
        ensure!(
            counts.len() == x.rank(),
            "expected a count for each axis of {x}, found {counts:?}"
        );
        let axes = Axis::of(x.shape()).into_iter().zip(counts);
        let shape =
            Shape::from_iter(axes.clone().map(|(axis, count)| axis.len.saturating_mul(count)));
        let view = axes.flat_map(|(axis, count)| [Axis::repeat(count), axis]).collect();
        copy_view(x, view, resized(&mut outputs[0], x.dtype(), &shape)?)
    }
}
