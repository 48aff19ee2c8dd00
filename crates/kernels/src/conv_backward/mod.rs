//! The gradients of a two-dimensional convolution, in either layout.
//!
//! Both are products with the matrix of patches that im2col makes, which has a row for each output
//! pixel and holds what the filter covers there. Only a few of its rows exist at a time. Results do
//! not depend on the number of threads. Every function panics if shapes and slices disagree.

mod depthwise;
mod filter;
mod input;
mod layout;
mod patches;
mod sizes;
#[cfg(test)]
mod tests;

pub use filter::filter_gradient;
pub use input::InputGradient;

pub use crate::channels::{fill_channels, sum_channels};
