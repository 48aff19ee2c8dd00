//! Picking slices by index.

use std::ops::Range;

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::threads::parallel_chunks;
use doppio_signatures::movement::{Gather, GatherGradient, Lookup};
use doppio_tensor::DType;

use super::{TASK_BYTES, by_width, with_table};

register_function!(Gather, Cpu, with_table(gather));
register_function!(GatherGradient, Cpu, with_table(gather_gradient));

/// Checks the indices, and turns each into the offset of its slice.
fn resolve(lookup: Lookup, indices: &BufferArg, offsets: &mut Vec<usize>) -> Result<()> {
    let Lookup { len, inner, wrap, .. } = lookup;
    offsets.clear();
    offsets.try_reserve(indices.len())?;
    let mut push = |index: i64| {
        let slice = usize::try_from(if index < 0 { index + wrap } else { index }).ok();
        let Some(slice) = slice.filter(|&slice| slice < len) else {
            return Err(
                indices.error(anyhow!("index {index} is out of range for an axis of {len}"))
            );
        };
        offsets.push(slice * inner);
        Ok(())
    };
    if indices.dtype() == DType::I32 {
        indices.data::<i32>()?.iter().try_for_each(|&index| push(index.into()))
    } else {
        indices.data()?.iter().copied().try_for_each(push)
    }
}

/// Cuts a range of the output's slices where the outer position changes. Each piece is where that
/// position starts in `x`, and the offsets from there.
fn pieces(
    lookup: Lookup,
    offsets: &[usize],
    slices: Range<usize>,
) -> impl Iterator<Item = (usize, &[usize])> {
    let Lookup { len, picked, inner, list_stride, .. } = lookup;
    (slices.start / picked..slices.end.div_ceil(picked)).map(move |outer| {
        let [from, to] = [slices.start, slices.end].map(|at| at.saturating_sub(outer * picked));
        (outer * len * inner, &offsets[outer * list_stride..][from..to.min(picked)])
    })
}

fn gather(
    gather: &Gather,
    inputs: &[BufferArg],
    y: &mut BufferMut,
    offsets: &mut Vec<usize>,
) -> Result<()> {
    if !y.is_empty() {
        let (x, indices) = (&inputs[0], &inputs[1]);
        let lookup = gather.lookup(x, indices)?.1;
        resolve(lookup, indices, offsets)?;
        by_width!(x.dtype(), pick(lookup, offsets; x.bytes()?, y.bytes_mut()?));
    }
    Ok(())
}

fn pick<T: Copy + Send + Sync>(lookup: Lookup, offsets: &[usize], x: &[T], y: &mut [T]) {
    let inner = lookup.inner;
    parallel_chunks(y, inner, TASK_BYTES / size_of::<T>() / inner, |first, mut y| {
        for (start, offsets) in pieces(lookup, offsets, first..first + y.len() / inner) {
            let (x, (piece, rest)) = (&x[start..], y.split_at_mut(offsets.len() * inner));
            if inner == 1 {
                piece.iter_mut().zip(offsets).for_each(|(y, &at)| *y = x[at]);
            } else {
                for (y, &at) in piece.chunks_exact_mut(inner).zip(offsets) {
                    y.copy_from_slice(&x[at..][..inner]);
                }
            }
            y = rest;
        }
    });
}

fn gather_gradient(
    GatherGradient(gather): &GatherGradient,
    inputs: &[BufferArg],
    dx: &mut BufferMut,
    offsets: &mut Vec<usize>,
) -> Result<()> {
    let (dy, dx) = (inputs[2].data::<f32>()?, dx.data_mut::<f32>()?);
    dx.fill(0.0);
    if dy.is_empty() {
        return Ok(());
    }
    let lookup = gather.lookup(&inputs[0], &inputs[1])?.1;
    resolve(lookup, &inputs[1], offsets)?;
    let mut slices = dy.chunks_exact(lookup.inner);
    for (start, offsets) in pieces(lookup, offsets, 0..slices.len()) {
        for (at, dy) in offsets.iter().zip(&mut slices) {
            dx[start + at..].iter_mut().zip(dy).for_each(|(dx, dy)| *dx += dy);
        }
    }
    Ok(())
}
