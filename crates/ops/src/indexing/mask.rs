//! Keeping some rows of a tensor of any type, and putting them back.

use anyhow::{Result, anyhow, ensure};
use doppio_net::gradient::Role::{Input as Forward, OutputGrad};
use doppio_net::gradient::{calls, none};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::Tensor;

use super::positions;
use crate::lengths::{Lengths, write_counts};
use crate::rows::{self, clear, copy_rows, split_shape};

register_operator! {
    /// `x, mask → y, indices?`: the rows whose flag is true, and their `int64` indices.
    BooleanMask = |_| Ok(mask), inputs: 2, outputs: 1..=2, pure: true,
        gradient: calls([Forward(1), OutputGrad(0)], [0]);
    /// `mask, dy → dx` of `BooleanMask`.
    BooleanMaskGradient = |_| Ok(mask_gradient), inputs: 2, pure: true;
    /// `lengths, mask → lengths`: how many rows of each segment `BooleanMask` keeps.
    BooleanMaskLengths = |_| Ok(mask_lengths), inputs: 2, pure: true, gradient: none;
    /// `(mask, values)... → y`: each position takes the next value of the first mask that is true
    /// there. All values must be used.
    BooleanUnmask = unmask, inputs: 2.., pure: true, gradient: none;
    /// `x, indices → y`: the rows that `indices` does not number.
    RemoveDataBlocks = |_| Ok(remove()), inputs: 2, pure: true, gradient: none;
}

fn flags(mask: Input<'_>) -> Result<&[bool]> {
    mask.dims::<1>()?;
    mask.data()
}

fn true_positions(flags: &[bool]) -> impl Iterator<Item = usize> + Clone {
    (0..flags.len()).filter(|&position| flags[position])
}

fn mask(io: &mut Io) -> Result<()> {
    let [x, mask] = io.inputs()?;
    let flags = flags(mask)?;
    rows::expect_count(x, flags.len())?;
    rows::pick(io.output(0), &x, true_positions(flags))?;
    if io.output_count() > 1 {
        rows::collect(io.output(1), true_positions(flags).map(|position| position as i64))?;
    }
    Ok(())
}

fn mask_gradient(io: &mut Io) -> Result<()> {
    let [mask, dy] = io.inputs()?;
    let kept = true_positions(flags(mask)?);
    rows::expect_count(dy, kept.clone().count())?;
    let ([_], row) = split_shape(dy)?;
    let dx = io.output(0);
    clear(dx, dy.dtype(), &[mask.len()], row)?;
    kept.enumerate()
        .try_for_each(|(from, to)| copy_rows((dx, to), (&dy, from), 1, rows::width(&dy)))
}

fn mask_lengths(io: &mut Io) -> Result<()> {
    let [lengths, mask] = io.inputs()?;
    let flags = flags(mask)?;
    let lengths = Lengths::splitting(lengths, mask)?;
    let counts = lengths.ranges().map(|rows| true_positions(&flags[rows]).count());
    write_counts(io.output(0), &[lengths.count()], counts)
}

fn unmask(cx: &OpContext) -> Result<impl Operator + use<>> {
    ensure!(cx.inputs().len().is_multiple_of(2), "each mask needs values after it");
    let mut filled = Tensor::default();
    Ok(move |io: &mut Io| {
        let len = io.input(0)?.len();
        let dtype = io.input(1)?.dtype();
        let filled = filled.resized::<bool>(&[len])?;
        filled.fill(false);
        io.output(0).resize(dtype, &[len])?;
        for first in (0..io.input_count()).step_by(2) {
            let mask = io.input(first)?;
            let values = io.input(first + 1)?;
            mask.expect_shape(&[len])?;
            let own = true_positions(mask.data()?);
            values.expect_dtype(&[dtype])?;
            values.expect_shape(&[own.clone().filter(|&position| !filled[position]).count()])?;
            let free = own.filter(|&position| !std::mem::replace(&mut filled[position], true));
            let y = io.output(0);
            free.enumerate().try_for_each(|(from, to)| y.copy_range(to, &values, from, 1))?;
        }
        let gap = filled.iter().position(|&filled| !filled);
        gap.map_or(Ok(()), |position| Err(anyhow!("no mask is true at position {position}")))
    })
}

fn remove() -> impl Operator {
    let mut kept = Tensor::default();
    move |io: &mut Io| {
        let [x, indices] = io.inputs()?;
        // No indices may have any type, as NumPy makes an empty list floats.
        if indices.is_empty() {
            return io.output(0).copy_from(&x);
        }
        indices.dims::<1>()?;
        let kept = kept.resized::<bool>(&[rows::count(x)?])?;
        kept.fill(true);
        positions(indices, kept.len())?.for_each(|row| kept[row] = false);
        rows::pick(io.output(0), &x, true_positions(kept))
    }
}
