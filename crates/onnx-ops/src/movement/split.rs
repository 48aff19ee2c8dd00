//! Cutting a tensor into parts along an axis.

use doppio_signatures::movement::{Axis, Strided};

use crate::prelude::*;
use crate::support::axes::input_or_attribute;
use crate::support::moving::copy_view;
use crate::support::sizes::{around, replaced, size_dims, sizes, with_size};

register_operator! {
    Split = split, inputs: 1..=2;
    SplitToSequence = |node| {
        let keeps_axis = node.attr_or("keepdims", true)?;
        node.apply(SplitToSequence { axis: node.attr_or("axis", 0)?, keeps_axis })
    }, inputs: 1..=2;
}

fn split(node: &mut Node) -> Result<Vec<Value>> {
    let parts = node.output_count();
    let declared = node.find_attr::<usize>("num_outputs")?;
    ensure!(parts > 0, "it has no outputs");
    if let Some(declared) = declared {
        ensure!(declared == parts, "`num_outputs` is {declared}, but it has {parts} outputs");
    }
    let mut inputs = vec![node.input(0)?];
    inputs.extend(input_or_attribute(node, 1, "split")?);
    let routine =
        Split { axis: node.attr_or("axis", 0)?, parts, may_be_uneven: declared.is_some() };
    Ok(node.run_many(routine, &inputs, parts))
}

/// Copies each part of `x` to the next tensor.
fn cut<'a>(
    x: &Tensor,
    axis: usize,
    sizes: &[usize],
    parts: impl Iterator<Item = &'a mut Tensor>,
) -> Result<()> {
    let [outer, len, inner] = around(x.shape(), axis);
    let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
    ensure!(total == Some(len), "cannot split axis {axis} of {x} into the sizes {sizes:?}");
    let mut start = 0;
    for (part, &size) in parts.zip(sizes) {
        part.resize(x.dtype(), &replaced(x.shape(), axis, size))?;
        let axes =
            [Axis { len: outer, stride: len * inner }, Axis { len: size * inner, stride: 1 }];
        copy_view(x, Strided { start, ..Strided::from_iter(axes) }, part)?;
        start += size * inner;
    }
    Ok(())
}

/// The size of one of the parts of `chunk` each, of which the last gets what is left.
fn chunk_size(len: usize, chunk: usize, index: usize) -> usize {
    len.saturating_sub(index.saturating_mul(chunk)).min(chunk)
}

/// `x[, sizes] → parts...`. Without sizes the parts are equal, or all but the last.
#[derive(Debug)]
struct Split {
    axis: i64,
    parts: usize,
    may_be_uneven: bool,
}

impl Routine for Split {
    fn access(&self, input: usize) -> Access {
        Access::moves_first(input)
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let listed = inputs.get(1).map(|sizes| size_dims(sizes).unwrap_or_default());
        let size = |index: usize, len: &Dim| match (&listed, len.number()) {
            (Some(sizes), _) => sizes.get(index).cloned().unwrap_or(Dim::UNKNOWN),
            (None, Some(len @ 0..)) => {
                chunk_size(len as usize, (len as usize).div_ceil(self.parts), index).into()
            }
            _ if self.may_be_uneven => Dim::UNKNOWN,
            _ => len.floor_div(self.parts as i64),
        };
        let part = |index| with_size(inputs[0], self.axis, |len| size(index, len));
        (0..self.parts).map(part).collect()
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let axis = x.axis(self.axis)?;
        let len = x.shape()[axis];
        let parts = self.parts;
        let sizes = if inputs.optional(1)?.is_some() {
            sizes(inputs, 1)?
        } else {
            ensure!(
                self.may_be_uneven || len.is_multiple_of(parts),
                "cannot split axis {axis} of {x} into {parts} equal parts"
            );
            (0..parts).map(|index| chunk_size(len, len.div_ceil(parts), index)).collect()
        };
        ensure!(
            sizes.len() == parts,
            "expected a size for each of {parts} outputs, found {sizes:?}"
        );
        cut(x, axis, &sizes, outputs.iter_mut().map(Blob::tensor_mut))
    }
}

/// `x[, sizes] → sequence`. A scalar is the size of all parts but the last, and the default is 1.
#[derive(Debug)]
struct SplitToSequence {
    axis: i64,
    /// Only the default size lets the axis be dropped.
    keeps_axis: bool,
}

impl Routine for SplitToSequence {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(inputs[0].dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        /// An empty tensor may have an axis of any length, and each part takes memory.
        const MAX_PARTS: usize = 1 << 24;
        let x = inputs.tensor(0)?;
        let axis = x.axis(self.axis)?;
        let len = x.shape()[axis];
        let given = inputs.optional(1)?;
        let sizes = if given.is_some_and(|sizes| sizes.rank() > 0) {
            sizes(inputs, 1)?
        } else {
            let chunk = inputs.integer(1)?.unwrap_or(1);
            ensure!(chunk > 0, "expected a positive size for the parts, found {chunk}");
            let count = len.div_ceil(chunk as usize);
            ensure!(count <= MAX_PARTS, "{count} parts are too many");
            (0..count).map(|index| chunk_size(len, chunk as usize, index)).collect()
        };
        let mut parts = Vec::from_iter(sizes.iter().map(|_| Tensor::default()));
        cut(x, axis, &sizes, parts.iter_mut())?;
        for part in &mut parts {
            if given.is_none() && !self.keeps_axis {
                part.reshape(&[&x.shape()[..axis], &x.shape()[axis + 1..]].concat())?;
            }
            *part = part.share()?;
        }
        outputs[0].set(parts);
        Ok(())
    }
}
