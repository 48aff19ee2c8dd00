//! The two kinds of indices that gathering and scattering share, as offsets into a tensor.

use doppio_signatures::movement::{Axis, Strided};
use doppio_tensor::element_count;

use crate::prelude::*;
use crate::support::buffers::collect;
use crate::support::sizes::resolve_index;

/// How the indices of input 1 name parts of a tensor.
#[derive(Clone, Copy, Debug)]
pub(super) enum Indexing {
    /// Each names one element: by its value on `axis`, and by its own position on the others.
    Elements { axis: i64 },
    /// The last axis holds tuples, each of which names a slice, after so many shared axes.
    Tuples { batch_axes: usize },
}

/// The parts that are named, in order.
pub(super) struct Parts {
    /// Their shape when they are put together.
    pub(super) shape: Shape,
    pub(super) offsets: Vec<usize>,
    /// The elements of each.
    pub(super) run: usize,
}

impl Indexing {
    /// Checks the indices against `x`.
    pub(super) fn parts(self, x: &Tensor, inputs: Inputs) -> Result<Parts> {
        match self {
            Self::Elements { axis } => elements(x, x.axis(axis)?, inputs),
            Self::Tuples { batch_axes } => tuples(x, batch_axes, inputs),
        }
    }

    /// The shape of the parts.
    pub(super) fn fact(self, x: &Fact, indices: &Fact) -> Option<Fact> {
        let Self::Tuples { batch_axes } = self else { return Some(indices.retyped(x.dtype)) };
        let (depth, outer) = indices.ranked()?.split_last()?;
        let indexed = batch_axes.checked_add(depth.number()?.try_into().ok()?)?;
        Some(Fact::new(x.dtype, outer.iter().chain(x.ranked()?.get(indexed..)?).cloned()))
    }
}

fn elements(x: &Tensor, axis: usize, inputs: Inputs) -> Result<Parts> {
    let indices = inputs.tensor(1)?;
    let fits = |at: usize| at == axis || indices.shape()[at] <= x.shape()[at];
    ensure!(
        indices.rank() == x.rank() && (0..x.rank()).all(fits),
        "the indices {indices} do not lie within {x} on the axes besides {axis}"
    );
    let mut axes = Axis::of(x.shape());
    let indexed = axes[axis];
    axes[axis].stride = 0;
    let walk = axes.into_iter().zip(indices.shape()).map(|(axis, &len)| Axis { len, ..axis });
    let walk = Strided::from_iter(walk);
    let mut offsets = Vec::new();
    offsets.try_reserve_exact(indices.len())?;
    for (index, start) in inputs.integers(1)?.zip(walk.positions(0)) {
        cancellation_point(ELEMENT_WORK);
        offsets.push(start + resolve_index(index, indexed.len)? * indexed.stride);
    }
    Ok(Parts { shape: indices.shape().into(), offsets, run: 1 })
}

fn tuples(x: &Tensor, batch_axes: usize, inputs: Inputs) -> Result<Parts> {
    let indices = inputs.tensor(1)?;
    let refusal = || format!("the indices {indices} do not suit {x} with {batch_axes} batch axes");
    let (&depth, outer) = indices.shape().split_last().with_context(refusal)?;
    let (batch, per_batch) = outer.split_at_checked(batch_axes).with_context(refusal)?;
    let own = x.shape().strip_prefix(batch).with_context(refusal)?;
    let slice = own.get(depth..).with_context(refusal)?;

    let per_batch: usize = per_batch.iter().product();
    let batch_stride: usize = own.iter().product();
    let count = element_count(outer)?;
    let mut offsets = collect((0..count).map(|tuple| tuple / per_batch * batch_stride))?;
    let axes = Axis::of(own);
    let mut components = inputs.integers(1)?;
    for offset in &mut offsets {
        for (axis, index) in axes[..depth].iter().zip(&mut components) {
            *offset += resolve_index(index, axis.len)? * axis.stride;
        }
    }
    let shape = outer.iter().chain(slice).copied().collect();
    Ok(Parts { shape, offsets, run: slice.iter().product() })
}
