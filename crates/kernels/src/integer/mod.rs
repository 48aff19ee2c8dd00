//! Layers on ONNX's quantised bytes, which have a scale for each channel and are rescaled in floats.
//!
//! A matrix product is the convolution of a column of pixels with a filter of one tap, so one kernel
//! serves both. Every function panics if shapes and slices disagree.

mod conv;
mod filter;
mod quantize;
#[cfg(test)]
mod tests;

pub use conv::{Codes, Scaling, convolve};
pub use doppio_gemm::rescaled::{Addend, Destination, Rounding, Word};
pub use filter::FilterForm;
pub use quantize::{extremes, quantize};
