//! Adding margins to a tensor, and cropping it.

use crate::prelude::*;
use crate::support::axes::{axes_or_all, axes_or_first, known_axes};
use crate::support::buffers::resized;
use crate::support::choice::choice;
use crate::support::moving::select;
use crate::support::sizes::{any_sizes, as_size, size_dims, sizes};

register_operator! {
    Pad = pad, inputs: 1..=4, since: 2;
    CenterCropPad = |node| node.apply(CenterCropPad { axes: node.find_attr("axes")? }), inputs: 2;
}

fn pad(node: &mut Node) -> Result<Value> {
    let modes = [
        ("constant", Mode::Constant),
        ("edge", Mode::Edge),
        ("reflect", Mode::Reflect),
        ("wrap", Mode::Wrap),
    ];
    let mode = choice(node, "mode", &modes)?;
    if node.version() >= 11 {
        node.input(1)?;
        return node.apply(Pad { mode });
    }
    let x = node.input(0)?;
    let pads = node.integers(&node.attr::<Vec<i64>>("pads")?)?;
    let value = node.number(node.attr_or("value", 0.0f32)?.into(), x)?;
    Ok(node.run(Pad { mode }, &[x, pads, value]))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Constant,
    Edge,
    Reflect,
    Wrap,
}

/// One axis. A negative margin crops it first, and the other margin draws on what is kept.
#[derive(Clone, Copy)]
struct Margins {
    before: i64,
    /// The first position that is kept, and how many are.
    first: i64,
    kept: i64,
    padded: usize,
}

impl Margins {
    fn new(len: usize, [before, after]: [i64; 2]) -> Result<Self> {
        let len = len as i64;
        let padded = usize::try_from(i128::from(len) + i128::from(before) + i128::from(after));
        let refusal = || format!("an axis of {len} cannot have the margins {before} and {after}");
        let first = before.saturating_neg().clamp(0, len);
        let kept = (len - first + after.min(0)).max(0);
        Ok(Self { before: before.max(0), first, kept, padded: padded.ok().with_context(refusal)? })
    }

    fn source(self, mode: Mode, at: usize) -> Option<usize> {
        let at = at as i64 - self.before;
        let last = self.kept - 1;
        let position = match mode {
            Mode::Constant => (0..=last).contains(&at).then_some(at)?,
            Mode::Edge => at.clamp(0, last),
            Mode::Reflect => last - (at.rem_euclid((2 * last).max(1)) - last).abs(),
            Mode::Wrap => at.rem_euclid(self.kept),
        };
        Some((self.first + position) as usize)
    }
}

/// Pads each axis of `x` for which there are margins.
fn copy_padded(
    x: &Tensor,
    margins: impl Iterator<Item = (usize, [i64; 2])>,
    mode: Mode,
    value: Option<&Tensor>,
    output: &mut Blob,
) -> Result<()> {
    let mut axes =
        x.shape().iter().map(|&len| Margins::new(len, [0; 2])).collect::<Result<Vec<_>>>()?;
    for (axis, margins) in margins {
        axes[axis] = Margins::new(x.shape()[axis], margins)?;
    }
    let y = resized(output, x.dtype(), &Shape::from_iter(axes.iter().map(|axis| axis.padded)))?;
    ensure!(
        mode == Mode::Constant || y.is_empty() || axes.iter().all(|axis| axis.kept > 0),
        "nothing is left of {x} to fill the margins with"
    );
    select(x, value, &|axis, at| axes[axis].source(mode, at), y)
}

/// `x, margins[, value[, axes]] → y`. The margins are all leading ones, then all trailing ones.
#[derive(Debug)]
struct Pad {
    mode: Mode,
}

impl Routine for Pad {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let padded = || {
            let mut dims = inputs[0].ranked()?.to_vec();
            let margins = inputs[1].elements.as_ref()?;
            let (before, after) = margins.split_at(margins.len() / 2);
            let axes = known_axes(inputs.get(3).copied(), dims.len(), dims.len())?;
            for (axis, (before, after)) in axes.into_iter().zip(before.iter().zip(after)) {
                dims[axis] = as_size(&dims[axis] + &(before + after));
            }
            Some(Fact::new(inputs[0].dtype, dims))
        };
        vec![padded().unwrap_or_else(|| any_sizes(inputs[0]))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let axes = axes_or_first(inputs, 3, x.rank(), x.rank())?;
        let list = inputs.integers(1)?;
        let count = axes.len();
        ensure!(
            list.len() == 2 * count,
            "expected two margins for each of {count} axes, found {}",
            list.len()
        );
        let margins = list.clone().zip(list.skip(count)).map(<[i64; 2]>::from);
        let value = inputs.optional(2)?;
        ensure!(value.is_none_or(|value| value.len() <= 1), "input 2: expected one value");
        copy_padded(x, axes.into_iter().zip(margins), self.mode, value, &mut outputs[0])
    }
}

/// `x, sizes → y`: crops or pads both ends of each axis alike. An odd element is at the end.
#[derive(Debug)]
struct CenterCropPad {
    axes: Option<Vec<i64>>,
}

impl Routine for CenterCropPad {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let fitted = || {
            let mut dims = inputs[0].ranked()?.to_vec();
            let axes = axes_or_all(self.axes.as_deref(), dims.len()).ok()?;
            for (axis, size) in axes.into_iter().zip(size_dims(inputs[1])?) {
                dims[axis] = size;
            }
            Some(Fact::new(inputs[0].dtype, dims))
        };
        vec![fitted().unwrap_or_else(|| any_sizes(inputs[0]))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let axes = axes_or_all(self.axes.as_deref(), x.rank())?;
        let sizes = sizes(inputs, 1)?;
        ensure!(
            sizes.len() == axes.len(),
            "expected a size for each of the axes {axes:?}, found {sizes:?}"
        );
        let margins = axes.into_iter().zip(sizes).map(|(axis, size)| {
            let growth = size as i64 - x.shape()[axis] as i64;
            (axis, [growth / 2, growth - growth / 2])
        });
        copy_padded(x, margins, Mode::Constant, None, &mut outputs[0])
    }
}
