//! Joining arrays along an axis, and cutting them apart.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::threads::parallel_chunks;
use doppio_signatures::movement::{Concat, Split};

use super::TASK_BYTES;

const CACHE_LINE: usize = 64;

register_function!(Concat, Cpu, concat);
register_function!(Split, Cpu, split);

fn concat(Concat(joint): &Concat, parts: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let rows = joint.rows(&outputs[0])?.max(1);
    let whole = outputs[0].bytes_mut()?;
    let (stride, mut column) = (whole.len() / rows, 0);
    for part in parts {
        let part = part.bytes()?;
        let width = part.len() / rows;
        copy_rows(rows, width, part, width, &mut whole[column..], stride);
        column += width;
    }
    Ok(())
}

fn split(split: &Split, inputs: &[BufferArg], parts: &mut [BufferMut]) -> Result<()> {
    let rows = split.joint.rows(&inputs[0])?.max(1);
    let whole = inputs[0].bytes()?;
    let (stride, mut column) = (whole.len() / rows, 0);
    for part in parts {
        let part = part.bytes_mut()?;
        let width = part.len() / rows;
        copy_rows(rows, width, &whole[column..], stride, part, width);
        column += width;
    }
    Ok(())
}

fn copy_rows(
    rows: usize,
    width: usize,
    from: &[u8],
    from_stride: usize,
    to: &mut [u8],
    to_stride: usize,
) {
    if rows == 1 {
        parallel_chunks(&mut to[..width], CACHE_LINE, TASK_BYTES / CACHE_LINE, |line, to| {
            to.copy_from_slice(&from[line * CACHE_LINE..][..to.len()]);
        });
    } else if let Some(min_rows) = TASK_BYTES.checked_div(width) {
        parallel_chunks(to, to_stride, min_rows, |first, to| {
            let from = from[first * from_stride..].chunks(from_stride);
            for (to, from) in to.chunks_mut(to_stride).zip(from) {
                to[..width].copy_from_slice(&from[..width]);
            }
        });
    }
}
