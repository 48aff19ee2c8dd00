//! Functions that move elements to other positions.

mod gather;
mod join;
mod rearrange;
mod resample;
mod strided;

pub use gather::{Gather, GatherGradient, Lookup};
pub use join::{Concat, Joint, Split};
pub use rearrange::{Rearrange, SliceGradient};
pub use resample::{Image, Padding, Resample, ResampleGradient, Sampling, Tap};
pub use strided::{Axis, Strided};

use anyhow::{Result, bail};
use doppio_function_registry::FuncConfig;

const ORDER: (&str, &str) = ("order", "`NCHW` (the default) or `NHWC`.");

fn channels_last(config: &FuncConfig) -> Result<bool> {
    match config.find::<String>("order")?.as_deref() {
        None | Some("NCHW" | "nchw") => Ok(false),
        Some("NHWC" | "nhwc") => Ok(true),
        Some(other) => bail!("`order`: expected NCHW or NHWC, found {other:?}"),
    }
}
