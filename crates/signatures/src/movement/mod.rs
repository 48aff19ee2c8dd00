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
