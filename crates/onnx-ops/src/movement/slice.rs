//! A box of a tensor, with a step on each axis.

use doppio_signatures::movement::{Axis, Strided};

use crate::prelude::*;
use crate::support::axes::{axes_or_first, input_or_attribute, known_axes};
use crate::support::buffers::resized;
use crate::support::moving::{copy_view, select};
use crate::support::sizes::any_sizes;

register_operator! {
    Slice = slice, inputs: 1..=5;
}

fn slice(node: &mut Node) -> Result<Value> {
    let mut inputs = vec![node.input(0)?];
    for (index, name) in [(1, "starts"), (2, "ends")] {
        let bounds = input_or_attribute(node, index, name)?;
        inputs.push(bounds.with_context(|| format!("`{name}` is missing"))?);
    }
    let axes = input_or_attribute(node, 3, "axes")?;
    match (axes, node.optional_input(4)) {
        (None, Some(steps)) => inputs.extend([node.absent(), steps]),
        (axes, steps) => inputs.extend(axes.into_iter().chain(steps)),
    }
    Ok(node.run(Slice { has_axes: axes.is_some() }, &inputs))
}

/// The positions that a slice takes from one axis.
#[derive(Clone, Copy)]
struct Cut {
    first: i64,
    step: i64,
    count: usize,
}

impl Cut {
    /// Bounds count from the end if they are negative, and are limited to the axis.
    fn new([start, end, step]: [i64; 3], len: usize) -> Result<Self> {
        ensure!(step != 0, "a step must not be 0");
        let len = len as i64;
        // Exporters write the largest integer for "to the end", even where that is the front.
        let is_open = step < 0 && (end == i64::MAX || end == i32::MAX.into());
        let [start, end] = [start, end].map(|at| if at < 0 { at + len } else { at });
        let first = start.max(0).min(len - i64::from(step < 0));
        let distance = match step {
            1.. => end.clamp(0, len) - first,
            _ if is_open => first + 1,
            _ => first - end.max(-1).min(len - 1),
        };
        let count = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        Ok(Self { first, step: if count > 1 { step } else { 1 }, count })
    }

    fn position(self, at: usize) -> usize {
        (self.first + at as i64 * self.step) as usize
    }
}

/// `x, starts, ends[, axes[, steps]] → y`.
#[derive(Debug)]
struct Slice {
    has_axes: bool,
}

impl Slice {
    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let x = inputs[0];
        let mut dims = x.ranked()?.to_vec();
        let mut elements = x.elements.clone();
        let axes = inputs.get(3).copied().filter(|_| self.has_axes);
        let count = *inputs[1].shape()?.first()?;
        for (index, axis) in known_axes(axes, count, dims.len())?.into_iter().enumerate() {
            let bound = |list: &Fact| list.elements.as_ref()?.get(index).cloned();
            let step = inputs.get(4).copied().map_or(Some(Dim::from(1i64)), bound);
            let bounds = [bound(inputs[1]), bound(inputs[2]), step];
            let bounds = bounds.map(|bound| bound.unwrap_or(Dim::UNKNOWN));
            let len = dims[axis].number().and_then(|len| usize::try_from(len).ok());
            match (bounds.each_ref().map(Dim::number), len) {
                ([Some(start), Some(end), Some(step)], Some(len)) => {
                    let cut = Cut::new([start, end, step], len).ok()?;
                    dims[axis] = cut.count.into();
                    elements = elements.and_then(|all| {
                        (0..cut.count).map(|at| all.get(cut.position(at)).cloned()).collect()
                    });
                }
                ([Some(0), Some(i64::MAX), Some(1)], _) => {}
                ([Some(0), _, Some(1)], _) if bounds[1].surely_equals(&dims[axis]) => {}
                _ => {
                    dims[axis] = Dim::UNKNOWN;
                    elements = None;
                }
            }
        }
        let y = Fact::new(x.dtype, dims);
        Some(elements.map_or(y.clone(), |elements| y.with_elements(elements)))
    }
}

impl Routine for Slice {
    fn access(&self, input: usize) -> Access {
        Access::moves_first(input)
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![self.fact(inputs).unwrap_or_else(|| any_sizes(inputs[0]))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let count = inputs.tensor(1)?.len();
        for index in 2..inputs.count() {
            let check = |list: &Tensor| list.expect_len(count);
            inputs
                .optional(index)?
                .map_or(Ok(()), check)
                .with_context(|| format!("input {index}"))?;
        }
        let mut steps = inputs.optional(4)?.map(|_| inputs.integers(4)).transpose()?;
        let mut cuts =
            Vec::from_iter(x.shape().iter().map(|&count| Cut { first: 0, step: 1, count }));
        let bounds = inputs.integers(1)?.zip(inputs.integers(2)?);
        for (axis, (start, end)) in
            axes_or_first(inputs, 3, count, x.rank())?.into_iter().zip(bounds)
        {
            let step = steps.as_mut().and_then(Iterator::next).unwrap_or(1);
            cuts[axis] = Cut::new([start, end, step], x.shape()[axis])?;
        }

        let shape = Shape::from_iter(cuts.iter().map(|cut| cut.count));
        let y = resized(&mut outputs[0], x.dtype(), &shape)?;
        if y.is_empty() || cuts.iter().any(|cut| cut.step < 0) {
            return select(x, None, &|axis, at| Some(cuts[axis].position(at)), y);
        }
        let mut view = Strided::default();
        for (cut, Axis { stride, .. }) in cuts.iter().zip(Axis::of(x.shape())) {
            view.start += cut.position(0) * stride;
            view.push(Axis { len: cut.count, stride: cut.step as usize * stride });
        }
        copy_view(x, view, y)
    }
}
