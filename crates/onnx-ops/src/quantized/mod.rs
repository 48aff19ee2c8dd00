//! Operators on codes that stand for real numbers: `scale * (code - zero point)`.
//!
//! Products and convolutions of bytes are exact in 32-bit integers, and only their finished sums are
//! scaled. Their weights are packed by routines of their own, which run at load if those are constant.
//! `fusion` then joins each layer that has constant weights with the scaling and rounding around it.

mod bits;
mod blocks;
mod bytes;
mod conv;
mod fused;
mod fusion;
mod gguf;
mod granularity;
mod layer;
mod linear;
mod product;
mod wrapped;

pub use fusion::fuse_quantized;
