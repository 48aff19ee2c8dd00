//! Convolutions, and the sliding window that they share with pooling.

mod blocks;
mod conv;
mod geometry;
mod gradient;
mod packed;
mod pad_rule;
mod paddle;
mod sizes;
mod window;

pub use blocks::{BlockExpand, BlockExpandGrad};
pub use conv::{Conv, ConvKeys, ConvTranspose};
pub use geometry::{Axis, Geometry, Order};
pub use gradient::ConvGradient;
pub use packed::{PackConvFilter, PackedConv};
pub use pad_rule::PadRule;
pub use paddle::{ConvGradFilter, ConvGradInput};
pub use window::Window;
