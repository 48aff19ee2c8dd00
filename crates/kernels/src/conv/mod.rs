//! Forward convolution in two dimensions. Every function panics if shapes and slices disagree.
//!
//! With channels last, a convolution is a matrix product: M counts the output pixels, N the output
//! channels, and K the taps times the input channels. `direct` computes it without making the matrix
//! on the left. `winograd` needs fewer multiplications for 3x3 filters, and `depthwise` serves the
//! filters whose N would be one.

pub(crate) mod batch;
mod depthwise;
mod direct;
mod filter;
pub(crate) mod implicit;
mod nchw;
mod nhwc;
mod shape;
#[cfg(test)]
pub(crate) mod tests;
mod winograd;

pub use filter::Filter;
pub use nchw::conv2d_nchw;
pub use nhwc::conv2d_nhwc;
pub use shape::{Conv2d, FilterShape, Layout, Window, volume};
pub use winograd::Winograd;
