//! Functions whose output is a strided view of their input.

use anyhow::{Context, Result, anyhow, ensure};
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_symbolic::Fact;
use doppio_tensor::Shape;

use super::{Axis, Strided};
use crate::convolution::Order;

const SHUFFLE_KEYS: [(&str, &str); 2] =
    [("group", "The number of groups. Default: 1."), Order::KEY];
const SLICE_KEYS: [(&str, &str); 2] = [
    ("starts", "Where the slice starts on each leading axis; -1 is the end."),
    ("ends", "Where it stops, exclusive; -1 is the end."),
];

register_signature! {
    /// `x → y`: permutes the axes.
    Transpose = Rearrange::transpose,
        keys: [("axes", "The axis of `x` that each axis of `y` is. Default: reversed.")];
    /// `x → y`: moves the channels from the second axis to the last.
    NCHW2NHWC = |_| Ok(Rearrange::ChannelsLast);
    /// `x → y`: moves the channels from the last axis to the second.
    NHWC2NCHW = |_| Ok(Rearrange::ChannelsFirst);
    /// `x → y`: interleaves groups of channels.
    ChannelShuffle = |config| Rearrange::shuffle(config, false), keys: SHUFFLE_KEYS,
        keeps_shape: true, images: 1;
    /// `dy → dx`: undoes `ChannelShuffle`.
    ChannelShuffleGradient = |config| Rearrange::shuffle(config, true), keys: SHUFFLE_KEYS;
    /// `x → y`: cuts out a box. A negative bound counts from -1, the end.
    Slice = Rearrange::slice, keys: SLICE_KEYS;
    /// `x, dy → dx`: puts `dy` in the box, and zeros around it.
    SliceGradient = |config| Rearrange::slice(config).map(SliceGradient), inputs: 2, keys: SLICE_KEYS;
    /// `x → y`: repeats `x` along an axis.
    Tile = |config| Ok(Rearrange::Tile { tiles: config.get("tiles")?, axis: config.get("axis")? }),
        keys: [("tiles", "The number of copies."), ("axis", "The axis.")];
    /// `x → y`: broadcasts `x` against a shape.
    Expand = |config| Ok(Rearrange::Expand(config.get("shape")?)),
        keys: [("shape", "The shape; a size below 1 keeps that of `x`.")];
}

pub enum Rearrange {
    /// No axes means all of them, reversed.
    Transpose(Vec<usize>),
    ChannelsLast,
    ChannelsFirst,
    Shuffle {
        groups: usize,
        channels_last: bool,
        undo: bool,
    },
    Slice(Vec<[i64; 2]>),
    Tile {
        tiles: usize,
        axis: i64,
    },
    Expand(Vec<i64>),
}

/// Holds the forward function, whose view says where in `dx` the elements of `dy` go.
pub struct SliceGradient(pub Rearrange);

impl Rearrange {
    fn transpose(config: &FuncConfig) -> Result<Self> {
        let axes: Vec<usize> = config.get_or("axes", Vec::new())?;
        let mut sorted = axes.clone();
        sorted.sort_unstable();
        ensure!(
            sorted.into_iter().eq(0..axes.len()),
            "`axes`: expected each axis from 0 once, found {axes:?}"
        );
        Ok(Self::Transpose(axes))
    }

    fn shuffle(config: &FuncConfig, undo: bool) -> Result<Self> {
        let groups = config.get_or("group", 1)?;
        ensure!(groups > 0, "`group` must be positive");
        Ok(Self::Shuffle { groups, channels_last: Order::is_channels_last(config)?, undo })
    }

    fn slice(config: &FuncConfig) -> Result<Self> {
        let starts: Vec<_> = config.get("starts")?;
        let ends: Vec<_> = config.get("ends")?;
        ensure!(starts.len() == ends.len(), "starts {starts:?} and ends {ends:?} differ in length");
        Ok(Self::Slice(starts.into_iter().zip(ends).map(Into::into).collect()))
    }

    /// The output's shape, and where in `x` its elements are.
    pub fn view(&self, x: &ArgSpec) -> Result<(Shape, Strided)> {
        let mut axes = Axis::of(x.shape());
        let mut start = 0;
        match *self {
            Self::Transpose(ref order) if order.is_empty() => axes.reverse(),
            Self::Transpose(ref order) if order.len() == x.rank() => {
                axes = order.iter().map(|&axis| axes[axis]).collect();
            }
            Self::Transpose(ref order) => {
                return Err(x.mismatch(format_args!("{} dimensions, as in `axes`", order.len())));
            }
            Self::ChannelsLast | Self::ChannelsFirst if x.rank() < 3 => {
                return Err(x.mismatch("at least 3 dimensions"));
            }
            Self::ChannelsLast => axes[1..].rotate_left(1),
            Self::ChannelsFirst => axes[1..].rotate_right(1),
            Self::Shuffle { groups, channels_last, undo } => {
                let axis = x.axis(if channels_last { -1 } else { 1 })?;
                let Axis { len: channels, stride } = axes[axis];
                if !channels.is_multiple_of(groups) {
                    return Err(x.mismatch(format_args!("a multiple of {groups} channels")));
                }
                let [rows, columns] =
                    if undo { [channels / groups, groups] } else { [groups, channels / groups] };
                axes[axis] = Axis { len: rows, stride: columns.min(channels) * stride };
                axes.insert(axis, Axis { len: columns, stride });
                return Ok((x.shape().into(), axes.into_iter().collect()));
            }
            Self::Slice(ref bounds) => start = narrow(&mut axes, bounds).map_err(|e| x.error(e))?,
            Self::Tile { tiles, axis } => {
                let axis = x.axis(axis)?;
                let mut shape = Shape::from_slice(x.shape());
                shape[axis] = shape[axis].checked_mul(tiles).context("`tiles` is too large")?;
                axes.insert(axis, Axis::repeat(tiles));
                return Ok((shape, axes.into_iter().collect()));
            }
            Self::Expand(ref shape) => {
                let added = shape.len().saturating_sub(x.rank());
                axes.insert_many(0, std::iter::repeat_n(Axis::repeat(1), added));
                for (axis, &len) in axes.iter_mut().rev().zip(shape.iter().rev()) {
                    match usize::try_from(len).unwrap_or(0) {
                        len if len <= 1 || len == axis.len => {}
                        len if axis.len == 1 => *axis = Axis::repeat(len),
                        _ => return Err(x.error(anyhow!("cannot broadcast {x} to {shape:?}"))),
                    }
                }
            }
        }
        let shape = axes.iter().map(|axis| axis.len).collect();
        Ok((shape, Strided { start, ..axes.into_iter().collect() }))
    }
}

/// Shortens the leading axes to their bounds, and returns the position of the first element.
fn narrow(axes: &mut [Axis], bounds: &[[i64; 2]]) -> Result<usize> {
    let rank = axes.len();
    ensure!(bounds.len() <= rank, "cannot slice {} axes of {rank}", bounds.len());
    let mut first = 0;
    for (axis, &[start, end]) in axes.iter_mut().zip(bounds).filter(|(axis, _)| axis.len > 0) {
        let len = axis.len as i64;
        let [from, to] = [start, end].map(|at| if at < 0 { at + 1 + len } else { at.min(len) });
        ensure!(0 <= from && from <= to, "cannot slice from {start} to {end} on an axis of {len}");
        first += from.min(len - 1) as usize * axis.stride;
        axis.len = (to - from) as usize;
    }
    Ok(first)
}

impl Signature for Rearrange {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        outputs.set(0, inputs[0].dtype(), &self.view(&inputs[0])?.0);
        Ok(())
    }

    fn flops(&self, _: &[BufferArg], _: &OutputSpecs) -> u64 {
        0
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let x = inputs[0];
        if let Self::Transpose(order) = self
            && !order.is_empty()
        {
            let dims = x.at_rank(order.len())?;
            return Some(Fact::new(x.dtype, order.iter().map(|&axis| dims[axis].clone())));
        }
        let mut dims = x.ranked()?.to_vec();
        match self {
            Self::Transpose(_) => dims.reverse(),
            Self::ChannelsLast if dims.len() >= 3 => dims[1..].rotate_left(1),
            Self::ChannelsFirst if dims.len() >= 3 => dims[1..].rotate_right(1),
            _ => return Some(Fact::of_type(x.dtype)),
        }
        Some(Fact::new(x.dtype, dims))
    }
}

impl Signature for SliceGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let x = &inputs[0];
        let dy = &inputs[1];
        dy.expect_len(self.0.view(x)?.1.count())?;
        outputs.set(0, dy.dtype(), x.shape());
        Ok(())
    }

    fn flops(&self, _: &[BufferArg], _: &OutputSpecs) -> u64 {
        0
    }
}
