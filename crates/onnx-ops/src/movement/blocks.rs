//! Moving square blocks of pixels into the channels, and back. Both are transpositions.

use doppio_signatures::movement::Axis;

use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::choice::choice;
use crate::support::moving::copy_view;
use crate::support::sizes::shaped;

register_operator! {
    DepthToSpace = |node| node.apply(DepthToSpace(Blocks::new(node)?));
    SpaceToDepth = |node| node.apply(SpaceToDepth(Blocks::new(node)?));
}

#[derive(Debug)]
struct Blocks {
    side: usize,
    /// Whether the pixels of a block are neighbours among the channels.
    stay_together: bool,
}

impl Blocks {
    fn new(node: &Node) -> Result<Self> {
        /// The sizes of an empty tensor, times a block's area, must stay countable.
        const MAX_SIDE: usize = 1 << 12;
        let side = node.attr("blocksize")?;
        ensure!(
            (1..=MAX_SIDE).contains(&side),
            "attribute `blocksize`: expected 1 to {MAX_SIDE}, found {side}"
        );
        Ok(Self { side, stay_together: choice(node, "mode", &[("DCR", false), ("CRD", true)])? })
    }
}

/// Fills `y` with the axes of `x` in another order, after `x` is split into these sizes.
fn transpose(x: &Tensor, sizes: [usize; 6], order: [usize; 6], y: &mut Tensor) -> Result<()> {
    let axes = Axis::of(&sizes);
    copy_view(x, order.into_iter().map(|axis| axes[axis]).collect(), y)
}

#[derive(Debug)]
struct DepthToSpace(Blocks);

impl Routine for DepthToSpace {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let side = self.0.side as i64;
        let dims = inputs[0].at_rank(4).map(|dims| {
            vec![dims[0].clone(), dims[1].floor_div(side * side), &dims[2] * side, &dims[3] * side]
        });
        vec![shaped(inputs[0].dtype, dims)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let side = self.0.side;
        let [batch, depth, height, width] = x.dims()?;
        ensure!(
            depth.is_multiple_of(side * side),
            "the channels of {x} do not fill blocks of {side} by {side}"
        );
        let channels = depth / (side * side);
        let y =
            resized(&mut outputs[0], x.dtype(), &[batch, channels, height * side, width * side])?;
        match self.0.stay_together {
            true => {
                transpose(x, [batch, channels, side, side, height, width], [0, 1, 4, 2, 5, 3], y)
            }
            false => {
                transpose(x, [batch, side, side, channels, height, width], [0, 3, 4, 1, 5, 2], y)
            }
        }
    }
}

#[derive(Debug)]
struct SpaceToDepth(Blocks);

impl Routine for SpaceToDepth {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let side = self.0.side as i64;
        let dims = inputs[0].at_rank(4).map(|dims| {
            vec![
                dims[0].clone(),
                &dims[1] * (side * side),
                dims[2].floor_div(side),
                dims[3].floor_div(side),
            ]
        });
        vec![shaped(inputs[0].dtype, dims)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let side = self.0.side;
        let [batch, channels, height, width] = x.dims()?;
        ensure!(
            height.is_multiple_of(side) && width.is_multiple_of(side),
            "{x} does not divide into blocks of {side} by {side}"
        );
        let [rows, columns] = [height, width].map(|len| len / side);
        let y =
            resized(&mut outputs[0], x.dtype(), &[batch, channels * side * side, rows, columns])?;
        let order = if self.0.stay_together { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
        transpose(x, [batch, channels, rows, side, columns, side], order, y)
    }
}
