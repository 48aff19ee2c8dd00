//! Where the channels of an array are.

use anyhow::Result;
use doppio_function_registry::{ArgSpec, FuncConfig};

use crate::convolution::Order;
use crate::floats::as_matrix;

/// The dimensions that count as channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelAxis {
    /// NCHW, with any number of spatial dimensions.
    Second,
    /// NHWC, likewise.
    Last,
    /// All those from this axis on.
    From(i64),
}

/// An array seen as `[samples, outer, channels, inner]`. The pixels are inner in NCHW, and outer
/// in NHWC.
#[derive(Clone, Copy, Debug)]
pub struct Planes {
    pub samples: usize,
    pub outer: usize,
    pub channels: usize,
    pub inner: usize,
}

impl ChannelAxis {
    pub const AXIS: (&str, &str) =
        ("axis", "The first dimension that counts as columns. Default: 1.");

    pub(super) fn from_order(config: &FuncConfig) -> Result<Self> {
        Ok(if Order::is_channels_last(config)? { Self::Last } else { Self::Second })
    }

    pub(super) fn from_axis(config: &FuncConfig) -> Result<Self> {
        config.get_or(Self::AXIS.0, 1).map(Self::From)
    }

    pub fn planes(self, x: &ArgSpec) -> Result<Planes> {
        match (self, x.shape()) {
            (Self::From(axis), _) => {
                let [samples, channels] = as_matrix(x, axis)?;
                Ok(Planes { samples, outer: 1, channels, inner: 1 })
            }
            (Self::Second, &[samples, channels, ref pixels @ ..]) => {
                Ok(Planes { samples, outer: 1, channels, inner: pixels.iter().product() })
            }
            (Self::Last, &[samples, ref pixels @ .., channels]) => {
                Ok(Planes { samples, outer: pixels.iter().product(), channels, inner: 1 })
            }
            _ => Err(x.mismatch("a batch and a channel dimension")),
        }
    }
}
