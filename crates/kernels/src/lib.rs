//! SIMD arithmetic on slices, internal to doppio.

mod scratch;
pub mod simd;
#[cfg(test)]
mod testing;
pub mod threads;

pub use scratch::with_scratch;
pub use threads::{num_threads, set_num_threads};
