//! Convolutions, and the sliding window that they share with pooling.

mod conv;
mod geometry;
mod packed;
mod window;

pub use conv::{Conv, ConvKeys};
pub use geometry::{Axis, Geometry, Order};
pub use packed::{PackConvFilter, PackedConv};
pub use window::Window;
