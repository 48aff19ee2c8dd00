//! SIMD arithmetic on slices, internal to doppio.

mod cache;
pub mod conv;
pub mod conv_backward;
pub mod conv_planar;
pub mod distance;
pub mod elementwise;
pub mod embedding;
mod environment;
pub mod gemm;
pub mod normalization;
mod once;
pub mod optimizer;
mod peak;
pub mod pool;
pub mod pool3d;
pub mod quantized;
pub mod reduce;
pub mod resample;
mod scratch;
pub mod simd;
pub mod softmax;
mod span;
pub mod sparse;
#[cfg(test)]
mod testing;
pub mod threads;
pub mod transpose;

pub use environment::check_environment;
pub use peak::peak_loop;
pub use scratch::{with_scratch, with_scratches};
pub use threads::{num_threads, set_num_threads};
