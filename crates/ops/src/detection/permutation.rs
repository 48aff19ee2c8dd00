//! Reordering a batch, as a feature pyramid does to undo its sorting of regions.

use anyhow::{Result, anyhow};
use doppio_net::gradient::Role::{Input, OutputGrad};
use doppio_net::gradient::calls;
use doppio_net::{Io, register_operator};

use crate::rows;

register_operator! {
    /// `x, indices → y`: row `i` of `y` is row `indices[i]` of `x`.
    BatchPermutation = |_| Ok(forward), inputs: 2, pure: true,
        gradient: calls([Input(1), OutputGrad(0)], [0]);
    /// `indices, dy → dx` of `BatchPermutation`.
    BatchPermutationGradient = |_| Ok(backward), inputs: 2, pure: true;
}

/// Calls `visit` with the start of each row, the start of the row that its index names, and their length.
fn each_row(
    x: doppio_net::Input,
    indices: doppio_net::Input,
    mut visit: impl FnMut(usize, usize, usize) -> Result<()>,
) -> Result<()> {
    let rows = rows::count(x)?;
    indices.expect_shape(&[rows])?;
    let len = x.len() / rows.max(1);
    indices.indices()?.iter().enumerate().try_for_each(|(row, index)| {
        match usize::try_from(index) {
            Ok(named) if named < rows => visit(row * len, named * len, len),
            _ => Err(indices
                .error(anyhow!("element {row} is {index}, which is out of range for {rows} rows"))),
        }
    })
}

fn forward(io: &mut Io) -> Result<()> {
    let [x, indices] = io.inputs()?;
    let y = io.output(0);
    y.resize_on(x.device(), x.dtype(), x.shape())?;
    each_row(x, indices, |row, named, len| y.copy_range(row, &x, named, len))
}

fn backward(io: &mut Io) -> Result<()> {
    let [indices, dy] = io.inputs()?;
    let from = dy.data::<f32>()?;
    let dx = io.output(0).resized::<f32>(dy.shape())?;
    dx.fill(0.0);
    each_row(dy, indices, |row, named, len| {
        dx[named..][..len].iter_mut().zip(&from[row..]).for_each(|(dx, dy)| *dx += dy);
        Ok(())
    })
}
