//! SIMD arithmetic on slices, internal to doppio.

mod cache;
pub mod conv;
pub mod gemm;
mod peak;
pub mod pool;
mod scratch;
pub mod simd;
#[cfg(test)]
mod testing;
pub mod threads;
pub mod transpose;

pub use peak::peak_loop;
pub use scratch::with_scratch;
pub use threads::{num_threads, set_num_threads};
