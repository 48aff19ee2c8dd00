//! Arithmetic on bytes that stand for real numbers. Images are NHWC.
//!
//! The scheme is that of Jacob and others, "Quantization and Training of Neural Networks for Efficient
//! Integer-Arithmetic-Only Inference". Products are taken in 16 bits and summed in 32, so none
//! saturates. Only the finished sum is scaled and rounded, which is called requantising.

mod call;
mod conv;
mod depthwise;
mod elementwise;
mod encoding;
mod im2col;
mod pool;
mod scaling;
mod taps;
#[cfg(test)]
mod tests;
mod transposed;

pub use conv::Convolution;
pub use elementwise::{dequantize, map, quantize, softmax, sum};
pub use encoding::{Bytes, Encoding, Target};
pub use pool::pool;
