//! Running kernels over whole tensors: in place, broadcast and on several threads.

use anyhow::Result;
use doppio_function_registry::BufferArg;
use doppio_kernels::elementwise::Operand;
use doppio_kernels::threads::in_pieces;
use doppio_signatures::elementwise::{Broadcast, Layout};
use doppio_tensor::Scalar;

/// The fewest elements that are worth a thread, where a kernel is bound by memory.
pub(crate) const LIGHT: usize = 1 << 15;
/// Likewise, where it computes something like an exponential.
pub(super) const HEAVY: usize = 1 << 12;

/// A loop over two operands.
pub(crate) type Kernel<T, U = T> = fn(&[Operand<T>; 2], &mut [U]);

#[inline(always)]
pub(super) fn operand<'a, T: Scalar>(input: &BufferArg<'a>) -> Result<Operand<'a, T>> {
    Ok(if input.held_by().is_some() { Operand::Output } else { Operand::Slice(input.data()?) })
}

/// The element of an input that has one, which `output` may hold.
pub(super) fn single(input: &BufferArg, output: &[f32]) -> Result<f32> {
    Ok(if input.held_by().is_some() { output[0] } else { input.data()?[0] })
}

/// Runs `kernel` on operands that do not broadcast.
#[inline]
pub(super) fn map<T: Scalar, U: Send, const N: usize>(
    operands: &[Operand<T>; N],
    output: &mut [U],
    grain: usize,
    kernel: impl Fn(&[Operand<T>; N], &mut [U]) + Sync,
) {
    if output.len() < 2 * grain {
        return kernel(operands, output);
    }
    in_pieces(output, grain, |start, piece| {
        kernel(&operands.map(|operand| operand.skip(start)), piece)
    });
}

/// Runs `kernel` on the first two inputs.
#[inline]
pub(super) fn map_inputs<T: Scalar, U: Send>(
    broadcast: Broadcast,
    inputs: &[BufferArg],
    output: &mut [U],
    grain: usize,
    kernel: Kernel<T, U>,
) -> Result<()> {
    let (a, b) = (&inputs[0], &inputs[1]);
    let operands = [operand(a)?, operand(b)?];
    if broadcast.is_trivial(a, b) {
        map(&operands, output, grain, kernel);
    } else {
        map_broadcast(&broadcast.layout(a, b)?, operands, output, grain, kernel);
    }
    Ok(())
}

/// Runs `kernel` on operands that pair up as `layout` says.
pub(crate) fn map_broadcast<T: Scalar, U: Send>(
    layout: &Layout,
    operands: [Operand<T>; 2],
    output: &mut [U],
    grain: usize,
    kernel: Kernel<T, U>,
) {
    if let Some((side, row)) = short_row(layout, operands) {
        return map_short_rows(operands, side, row, output, grain, kernel);
    }
    let repeats = [0, 1].map(|side| layout.repeats_in_run(side));
    let from = |side: usize, at: usize| match operands[side] {
        Operand::Slice(values) if repeats[side] => Operand::Scalar(values[at]),
        operand => operand.skip(at),
    };
    in_pieces(output, grain, |start, piece| {
        layout.for_each_run(start..start + piece.len(), |run, [a, b]| {
            kernel(&[from(0, a), from(1, b)], &mut piece[run.start - start..run.end - start]);
        });
    });
}

/// The longest row for which a call of a kernel costs more than its arithmetic.
const SHORT_ROW: usize = 64;
/// About how many elements of such rows go into one call.
const SHORT_ROWS_RUN: usize = 512;

/// The side and elements of an operand that is one short row against many, as with few channels last.
fn short_row<'a, T: Copy>(
    layout: &Layout,
    operands: [Operand<'a, T>; 2],
) -> Option<(usize, &'a [T])> {
    let [rows, len @ 1..=SHORT_ROW] = layout.dims[..] else { return None };
    let side = (0..2).find(|&side| {
        layout.strides[side][..] == [0, 1] && layout.strides[1 - side][..] == [len, 1]
    })?;
    match operands[side] {
        Operand::Slice(row) if rows * len >= 2 * SHORT_ROWS_RUN => Some((side, &row[..len])),
        _ => None,
    }
}

/// Repeats the row, so that each call covers many.
fn map_short_rows<T: Scalar, U: Send>(
    operands: [Operand<T>; 2],
    side: usize,
    row: &[T],
    output: &mut [U],
    grain: usize,
    kernel: Kernel<T, U>,
) {
    let mut repeated = [T::default(); SHORT_ROWS_RUN + SHORT_ROW];
    repeated.chunks_mut(row.len()).for_each(|to| to.copy_from_slice(&row[..to.len()]));
    let run = SHORT_ROWS_RUN / row.len() * row.len();
    in_pieces(output, grain, |start, piece| {
        for (index, output) in piece.chunks_mut(run).enumerate() {
            let mut pair = [operands[1 - side].skip(start + index * run); 2];
            pair[side] = Operand::Slice(&repeated[start % row.len()..]);
            kernel(&pair, output);
        }
    });
}

/// A kernel of one operand, from a function of one element.
#[inline]
pub(super) fn each<T: Copy>([x]: &[Operand<T>; 1], output: &mut [T], compute: impl Fn(T) -> T) {
    for (index, y) in output.iter_mut().enumerate() {
        *y = compute(x.at(index, *y));
    }
}

/// A kernel of two operands, from a function of two elements.
#[inline]
pub(super) fn each_pair<T: Copy>(
    [a, b]: &[Operand<T>; 2],
    output: &mut [T],
    compute: impl Fn(T, T) -> T,
) {
    for (index, y) in output.iter_mut().enumerate() {
        *y = compute(a.at(index, *y), b.at(index, *y));
    }
}
