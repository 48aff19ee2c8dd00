//! SIMD arithmetic on slices, internal to doppio.

mod cache;
pub mod gemm;
mod scratch;
pub mod simd;
#[cfg(test)]
mod testing;
pub mod threads;
pub mod transpose;

pub use scratch::with_scratch;
pub use threads::{num_threads, set_num_threads};
