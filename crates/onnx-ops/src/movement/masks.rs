//! Keeping or turning only a part of a tensor: a triangle, flagged slices, or each sequence.

use crate::prelude::*;
use crate::support::buffers::{bytes_mut, collect, resized};
use crate::support::in_place::in_place;
use crate::support::moving::{gather, select};
use crate::support::rearrange::reshape;
use crate::support::sizes::{replaced, sequence_lengths, with_size};

register_operator! {
    Trilu = |node| node.apply(Trilu { keeps_upper: node.attr_or("upper", true)? }), inputs: 1..=2;
    Compress = compress, inputs: 2;
    ReverseSequence = reverse_sequence, inputs: 2;
}

/// `x[, diagonal] → y`: clears each matrix on one side of a diagonal, in place.
#[derive(Debug)]
struct Trilu {
    keeps_upper: bool,
}

impl Trilu {
    /// `width` items make one element.
    fn clear<T: Clone + Default>(
        &self,
        [rows, columns]: [usize; 2],
        diagonal: i64,
        width: usize,
        items: &mut [T],
    ) {
        for (row, items) in (0..rows as i64).cycle().zip(items.chunks_mut(columns * width)) {
            cancellation_point(items.len());
            let border = diagonal.saturating_add(row + i64::from(!self.keeps_upper));
            let (left, right) =
                items.split_at_mut(border.clamp(0, columns as i64) as usize * width);
            if self.keeps_upper { left } else { right }.fill(T::default());
        }
    }
}

impl Routine for Trilu {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = outputs[0].tensor().context("input 0")?;
        let matrix =
            *x.shape().last_chunk().with_context(|| format!("expected matrices, found {x}"))?;
        let diagonal = inputs.integer(1)?.unwrap_or(0);
        let y = outputs[0].tensor_mut();
        match y.dtype() {
            _ if y.is_empty() => {}
            DType::String => self.clear(matrix, diagonal, 1, y.data_mut::<ByteString>()?),
            dtype => self.clear(matrix, diagonal, dtype.size(), bytes_mut(y)?),
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        in_place()
    }
}

/// The first input and the attribute `axis`. Without that, the input is flattened to a vector.
pub(crate) fn along_axis_or_flat(node: &mut Node) -> Result<(Value, i64)> {
    let x = node.input(0)?;
    if let Some(axis) = node.find_attr("axis")? {
        return Ok((x, axis));
    }
    Ok((reshape(node, x, &[-1])?, 0))
}

fn compress(node: &mut Node) -> Result<Value> {
    let (x, axis) = along_axis_or_flat(node)?;
    Ok(node.run(Compress { axis }, &[x, node.input(1)?]))
}

/// `x, flags → y`: the slices whose flag is set. Flags that are missing are not.
#[derive(Debug)]
struct Compress {
    axis: i64,
}

impl Routine for Compress {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![with_size(inputs[0], self.axis, |_| Dim::UNKNOWN)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let axis = x.axis(self.axis)?;
        let flags = inputs.tensor(1)?.data::<bool>().context("input 1")?;
        let kept = Vec::from_iter((0..flags.len()).filter(|&at| flags[at]));
        if let Some(&last) = kept.last() {
            ensure!(last < x.shape()[axis], "flag {last} is set, but lies past axis {axis} of {x}");
        }
        take_slices(x, axis, &kept, &mut outputs[0])
    }
}

/// Copies the slices at these positions of an axis, which must be in range.
pub(crate) fn take_slices(
    x: &Tensor,
    axis: usize,
    positions: &[usize],
    output: &mut Blob,
) -> Result<()> {
    let y = resized(output, x.dtype(), &replaced(x.shape(), axis, positions.len()))?;
    select(x, None, &|on, at| Some(if on == axis { positions[at] } else { at }), y)
}

fn reverse_sequence(node: &mut Node) -> Result<Value> {
    let axes: [i64; 2] = [node.attr_or("time_axis", 0)?, node.attr_or("batch_axis", 1)?];
    ensure!(
        matches!(axes, [0, 1] | [1, 0]),
        "`time_axis` and `batch_axis` must be 0 and 1, in any order"
    );
    node.apply(ReverseSequence { is_batch_first: axes[1] == 0 })
}

/// `x, lengths → y`: reverses the first steps of each example.
#[derive(Debug)]
struct ReverseSequence {
    is_batch_first: bool,
}

impl Routine for ReverseSequence {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let (&[rows, columns], inner) = x
            .shape()
            .split_first_chunk()
            .with_context(|| format!("expected at least 2 dimensions, found {x}"))?;
        // It turns a row and a column into an example and a step, and back.
        let orient = |[a, b]: [usize; 2]| if self.is_batch_first { [a, b] } else { [b, a] };
        let [batch, steps] = orient([rows, columns]);
        let lengths = sequence_lengths(inputs, 1, batch, steps)?;
        let run: usize = inner.iter().product();
        let offset = |at: usize| {
            let [example, step] = orient([at / columns, at % columns]);
            let [row, column] =
                orient([example, lengths[example].checked_sub(step + 1).unwrap_or(step)]);
            (row * columns + column) * run
        };
        let offsets = collect((0..x.len() / run.max(1)).map(offset))?;
        gather(x, &offsets, run, resized(&mut outputs[0], x.dtype(), x.shape())?)
    }
}
