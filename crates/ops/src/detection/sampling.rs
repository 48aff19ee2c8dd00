//! Keeping the rows of foreground regions, as Mask R-CNN does for its mask head.

use anyhow::Result;
use doppio_net::gradient::Role::{Input, OutputGrad};
use doppio_net::gradient::calls;
use doppio_net::{Io, register_operator};
use doppio_tensor::{DType, Shape};

use crate::rows;

register_operator! {
    /// `x, labels → y`: the rows of `x` whose labels are positive.
    SampleAs = |_| Ok(forward), inputs: 2, pure: true,
        gradient: calls([Input(0), Input(1), OutputGrad(0)], [0]);
    /// `x, labels, dy → dx` of `SampleAs`.
    SampleAsGradient = |_| Ok(backward), inputs: 3, pure: true;
}

/// The rows that are kept.
struct Sample {
    rows: Vec<usize>,
    row_len: usize,
    shape: Shape,
}

impl Sample {
    fn new(x: doppio_net::Input, labels: doppio_net::Input) -> Result<Self> {
        let count = rows::count(x)?;
        labels.expect_len(count)?;
        let labels = labels.indices()?;
        let rows = Vec::from_iter((0..count).filter(|&row| labels.at(row) > 0));
        let shape = rows::shape_with(rows.len(), &x);
        Ok(Self { rows, row_len: rows::width(&x), shape })
    }

    /// Where each row starts in `x`, and in the sample.
    fn starts(&self) -> impl Iterator<Item = [usize; 2]> {
        self.rows.iter().enumerate().map(|(kept, row)| [row * self.row_len, kept * self.row_len])
    }
}

fn forward(io: &mut Io) -> Result<()> {
    let [x, labels] = io.inputs()?;
    let sample = Sample::new(x, labels)?;
    let y = io.output(0);
    y.resize(x.dtype(), &sample.shape)?;
    sample.starts().try_for_each(|[from, to]| y.copy_range(to, &x, from, sample.row_len))
}

fn backward(io: &mut Io) -> Result<()> {
    let [x, labels, dy] = io.inputs()?;
    let sample = Sample::new(x, labels)?;
    dy.expect_dtype(&[DType::F32])?;
    dy.expect_shape(&sample.shape)?;
    let dx = io.output(0);
    dx.resized::<f32>(x.shape())?.fill(0.0);
    sample.starts().try_for_each(|[to, from]| dx.copy_range(to, &dy, from, sample.row_len))
}
