//! ONNX's ways to pad an axis and count the windows on it.

use anyhow::{Context, Result, bail};
use doppio_symbolic::Dim;

use super::Axis;

/// How the pads and the size of the output follow from the size of the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PadRule {
    /// The pads are given, and every window lies within them.
    Floor,
    /// The last window may reach past the given pads, but must start before the trailing one.
    Ceil,
    /// There is a window for each stride. An odd pixel of padding goes to the end.
    SameUpper,
    /// Likewise, but it goes to the start.
    SameLower,
}

impl PadRule {
    pub const KEY: (&str, &str) = (
        "pad_rule",
        "Instead of `legacy_pad`, one of ONNX's: `floor`, `ceil`, `same_upper` or `same_lower`.",
    );

    pub(super) fn from_name(name: &str) -> Result<Self> {
        let all = [Self::Floor, Self::Ceil, Self::SameUpper, Self::SameLower];
        match all.into_iter().find(|rule| rule.name() == name) {
            Some(rule) => Ok(rule),
            None => bail!("`pad_rule`: expected one of {:?}, found {name:?}", all.map(Self::name)),
        }
    }

    /// The value of its key.
    pub fn name(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::Ceil => "ceil",
            Self::SameUpper => "same_upper",
            Self::SameLower => "same_lower",
        }
    }

    /// Works out the output and the pads of an axis whose kernel and stride are not zero.
    pub fn place(self, axis: Axis) -> Result<Axis> {
        let Axis { input, stride, pads: [before, after], .. } = axis;
        let span = axis.span();
        let missing = |output: usize| match output {
            0 => 0,
            _ => ((output - 1) * stride + span).saturating_sub(input),
        };
        let windows = |overhang: usize| {
            let slack = (input + before + after + overhang).checked_sub(span);
            let slack = slack.with_context(|| format!("a window that spans {span} does not fit"));
            slack.map(|slack| slack / stride + 1)
        };
        Ok(match self {
            Self::Floor => Axis { output: windows(0)?, ..axis },
            Self::Ceil => {
                let mut output = windows(stride - 1)?;
                output -= usize::from((output - 1) * stride >= input + before);
                Axis { output, pads: [before, missing(output).saturating_sub(before)], ..axis }
            }
            Self::SameUpper | Self::SameLower => {
                let output = input.div_ceil(stride);
                Axis { output, pads: self.halves(missing(output)), ..axis }
            }
        })
    }

    /// Shares padding between the two ends. Only `SameUpper` gives an odd pixel to the second.
    pub fn halves(self, total: usize) -> [usize; 2] {
        let first = if self == Self::SameUpper { total / 2 } else { total.div_ceil(2) };
        [first, total - first]
    }

    /// The output of [`place`](Self::place) for an input whose size may be a symbol.
    pub fn output_dim(self, input: &Dim, axis: Axis) -> Dim {
        let [span, stride, before, after] =
            [axis.span(), axis.stride, axis.pads[0], axis.pads[1]].map(|size| size as i64);
        if let Some(input) = input.number().and_then(|input| input.try_into().ok()) {
            return self
                .place(Axis { input, ..axis })
                .map_or(Dim::UNKNOWN, |axis| axis.output.into());
        }
        let growth = match self {
            Self::Floor => before + after - span,
            // Whether the last window is dropped depends on the size itself.
            Self::Ceil if after + stride > span => return Dim::UNKNOWN,
            Self::Ceil => before + after + stride - 1 - span,
            Self::SameUpper | Self::SameLower => -1,
        };
        &(input + growth).floor_div(stride) + 1
    }
}
