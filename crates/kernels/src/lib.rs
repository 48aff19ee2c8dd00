//! Convolution, pooling and the other arithmetic on slices. Internal: it may change in any release.
//!
//! The kernels build on three crates, which are re-exported so that a back end needs only this one.

pub mod attention;
pub mod block_quantized;
mod channels;
pub mod conv;
pub mod conv_backward;
pub mod conv_planar;
pub mod distance;
pub mod elementwise;
pub mod embedding;
pub mod integer;
pub mod normalization;
pub mod optimizer;
pub mod pool;
pub mod pool3d;
pub mod quantized;
pub mod recurrent;
pub mod reduce;
pub mod resample;
pub mod softmax;
pub mod sparse;

pub use doppio_gemm::{self as gemm, transpose};
pub use doppio_simd::{self as simd, peak_loop};
pub use doppio_threads::{
    self as threads, num_threads, set_num_threads, with_scratch, with_scratches,
};

/// Says what is wrong with the environment variables that the kernels read, for a program to report
/// as it starts. An invalid one counts as not set.
pub fn check_environment() -> Result<(), String> {
    threads::check_environment().and(simd::check_environment())
}
