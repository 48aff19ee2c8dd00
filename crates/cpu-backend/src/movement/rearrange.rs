//! Copying a strided view to a dense array, and back.

use anyhow::Result;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::threads::parallel_chunks;
use doppio_kernels::transpose::transpose_strided;
use doppio_signatures::movement::{Axis, Rearrange, SliceGradient, Strided};

use super::{TASK_BYTES, by_width};

register_function!(Rearrange, Cpu, rearrange);
register_function!(SliceGradient, Cpu, slice_gradient);

fn rearrange(how: &Rearrange, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (x, y) = (&inputs[0], &mut outputs[0]);
    if !y.is_empty() {
        by_width!(x.dtype(), copy_view(how.view(x)?.1; x.bytes()?, y.bytes_mut()?));
    }
    Ok(())
}

fn copy_view<T: Pod + Send + Sync>(mut view: Strided, from: &[T], to: &mut [T]) {
    let inner = view.pop();
    let adjacent = view.axes.iter().position(|axis| axis.stride == 1);
    if let Some(adjacent) = adjacent.filter(|_| inner.stride > 1 && size_of::<T>() == 4) {
        return transpose_view(view, adjacent, inner, cast_slice(from), cast_slice_mut(to));
    }
    // The colours of pictures of bytes.
    if inner.len == 3 && adjacent.is_some_and(|adjacent| adjacent + 1 == view.axes.len()) {
        let block = 3 * view.pop().len;
        return parallel_chunks(to, block, TASK_BYTES / size_of::<T>() / block, |first, to| {
            for (to, at) in to.chunks_exact_mut(block).zip(view.positions(first)) {
                interleave::<_, 3>(&from[at..], inner.stride, to);
            }
        });
    }
    parallel_chunks(to, inner.len, TASK_BYTES / size_of::<T>() / inner.len, |first, to| {
        for (to, at) in to.chunks_exact_mut(inner.len).zip(view.positions(first)) {
            match inner.stride {
                0 => to.fill(from[at]),
                1 => to.copy_from_slice(&from[at..][..inner.len]),
                stride => {
                    to.iter_mut().zip(from[at..].iter().step_by(stride)).for_each(|(y, x)| *y = *x);
                }
            }
        }
    });
}

/// Copies a view whose axis `adjacent` is innermost in `from`, as `inner` is in `to`. Those two
/// span matrices to transpose.
fn transpose_view(mut view: Strided, adjacent: usize, inner: Axis, from: &[f32], to: &mut [f32]) {
    let between: Strided = view.axes.drain(adjacent + 1..).collect();
    let (columns, to_stride) = (view.pop().len, between.count() * inner.len);
    let block = columns * to_stride;
    let transpose = |from: &[f32], to: &mut [f32]| match inner.len {
        2 if to_stride == 2 => interleave::<_, 2>(from, inner.stride, to),
        3 if to_stride == 3 => interleave::<_, 3>(from, inner.stride, to),
        4 if to_stride == 4 => interleave::<_, 4>(from, inner.stride, to),
        rows => transpose_strided(from, inner.stride, rows, columns, to, to_stride),
    };
    parallel_chunks(to, block, TASK_BYTES / size_of::<f32>() / block, |first, to| {
        for (to, at) in to.chunks_exact_mut(block).zip(view.positions(first)) {
            if between.axes.is_empty() {
                transpose(&from[at..], to);
                continue;
            }
            for (index, offset) in between.positions(0).enumerate() {
                transpose(&from[at + offset..], &mut to[index * inner.len..]);
            }
        }
    });
}

/// Transposes `ROWS` rows, which are too few for square blocks: colours, or shuffled groups.
fn interleave<T: Copy, const ROWS: usize>(from: &[T], stride: usize, to: &mut [T]) {
    let (to, _) = to.as_chunks_mut::<ROWS>();
    let rows: [_; ROWS] = std::array::from_fn(|row| &from[row * stride..][..to.len()]);
    for (column, to) in to.iter_mut().enumerate() {
        for row in 0..ROWS {
            to[row] = rows[row][column];
        }
    }
}

fn slice_gradient(
    SliceGradient(slice): &SliceGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (x, dy, dx) = (&inputs[0], &inputs[1], outputs[0].bytes_mut()?);
    dx.fill(0);
    if dy.is_empty() {
        return Ok(());
    }
    let (mut view, size) = (slice.view(x)?.1, dy.dtype().size());
    let contiguous = view.axes.last().is_some_and(|axis| axis.stride == 1);
    let run = if contiguous { view.pop().len * size } else { size };
    for (dy, at) in dy.bytes()?.chunks_exact(run).zip(view.positions(0)) {
        dx[at * size..][..run].copy_from_slice(dy);
    }
    Ok(())
}
