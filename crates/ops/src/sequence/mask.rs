//! Hiding parts of a matrix of scores, as attention does.
//!
//! Each mode keeps one range of columns in each row, so a row is two fills.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use doppio_net::gradient::Backward;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};

register_operator! {
    /// `x[, positions] → y`: replaces some elements of `x`, which is flattened to matrices.
    /// `positions` has an `int32` for each row.
    SequenceMask = Mask::new, inputs: 1..=2, pure: true, in_place: [(0, 0)], gradient: gradient, args: [
        ("mode", "What is replaced. `sequence`: the columns from the row's position on. `window`: those further than `radius` from it. `upper` or `lower`: that triangle. `upperdiag` or `lowerdiag`: that and the diagonal."),
        ("axis", "The first dimension that counts as columns. Default: 1."),
        ("batch", "The last dimension that counts matrices, which are all masked alike. Default: none."),
        ("repeat_from_axis", "The first dimension along which the mask is repeated. Default: none."),
        ("radius", "Default: 10."),
        ("fill_val", "The replacement. Default: -∞."),
        ("grad", "The replacement is 0."),
    ];
}

#[derive(Clone, Copy)]
enum Mode {
    Sequence,
    Window {
        radius: i64,
    },
    /// Keeps the columns before `row + shift`.
    Upper {
        shift: i64,
    },
    /// Keeps those from `row + shift` on.
    Lower {
        shift: i64,
    },
}

struct Mask {
    mode: Mode,
    axis: i64,
    batch: Option<i64>,
    repeat_from: Option<i64>,
    replacement: f32,
}

impl Mask {
    fn new(cx: &OpContext) -> Result<Self> {
        let name: String = cx.required_arg("mode")?;
        let mode = match name.as_str() {
            "sequence" => Mode::Sequence,
            "window" => Mode::Window { radius: cx.arg_or::<i32>("radius", 10)?.into() },
            "upper" => Mode::Upper { shift: 1 },
            "upperdiag" => Mode::Upper { shift: 0 },
            "lower" => Mode::Lower { shift: 0 },
            "lowerdiag" => Mode::Lower { shift: 1 },
            _ => bail!("argument `mode`: there is no {name:?}"),
        };
        ensure!(
            cx.inputs().len() > 1 || !mode.has_positions(),
            "the mode `{name}` needs a second input"
        );
        let replacement = cx.arg_or("fill_val", f32::NEG_INFINITY)?;
        Ok(Self {
            mode,
            axis: cx.arg_or("axis", 1)?,
            batch: cx.arg("batch")?,
            repeat_from: cx.arg("repeat_from_axis")?,
            replacement: if cx.arg_or("grad", false)? { 0.0 } else { replacement },
        })
    }

    /// The rows and columns of a matrix, and the elements of one column.
    fn sizes(&self, x: Input) -> Result<[usize; 3]> {
        let rows_from = self.batch.map(|batch| x.axis(batch)).transpose()?.map_or(0, |at| at + 1);
        let columns_from = x.axis(self.axis)?;
        let repeats_from = self.repeat_from.map(|at| x.axis(at)).transpose()?.unwrap_or(x.rank());
        ensure!(rows_from <= columns_from, "`batch` must be before `axis`");
        ensure!(columns_from <= repeats_from, "`repeat_from_axis` must not be before `axis`");
        let parts = [rows_from..columns_from, columns_from..repeats_from, repeats_from..x.rank()];
        Ok(parts.map(|axes| x.shape()[axes].iter().product()))
    }
}

impl Mode {
    fn has_positions(self) -> bool {
        matches!(self, Self::Sequence | Self::Window { .. })
    }

    fn kept(self, row: usize, positions: &[i32]) -> Range<i64> {
        let position = || i64::from(positions[row]);
        match self {
            Self::Sequence => 0..position(),
            Self::Window { radius } => position() - radius..position() + radius + 1,
            Self::Upper { shift } => 0..row as i64 + shift,
            Self::Lower { shift } => row as i64 + shift..i64::MAX,
        }
    }
}

impl Operator for Mask {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let [rows, columns, repeats] = self.sizes(io.peek(0)?)?;
        let mut positions = &[][..];
        if self.mode.has_positions() {
            let input = io.input(1)?;
            positions = input.data()?;
            if positions.len() < rows {
                return Err(input.mismatch(format_args!("{rows} elements")));
            }
        }
        let y = io.update(0, 0)?.data_mut::<f32>()?;
        for (y, row) in y.chunks_mut((columns * repeats).max(1)).zip((0..rows).cycle()) {
            let kept = self.mode.kept(row, positions);
            let [start, end] =
                [kept.start, kept.end].map(|at| at.clamp(0, columns as i64) as usize);
            y[..start * repeats].fill(self.replacement);
            y[end * repeats..].fill(self.replacement);
        }
        Ok(())
    }
}

fn gradient(backward: &mut Backward) -> Result<()> {
    let mut inputs = vec![backward.output_grad(0)?];
    inputs.extend(backward.forward().input.get(1).map(String::as_str));
    let grad = backward.input_grad(0);
    backward.call("SequenceMask", &inputs, &[grad]).set_arg("grad", 1);
    Ok(())
}
