//! The CUDA back end of doppio. With the feature `cuda`, naming this crate registers device and
//! pinned memory, and the CUDA functions.
//!
//! Each thread queues work on a stream of its own. Each buffer remembers the work that uses it, and
//! whoever touches it next, another stream or the host, waits for just that. So executors, queues
//! and allocators need to know nothing about streams.
#![cfg(feature = "cuda")]

mod array;
mod blas;
mod buffer;
mod call;
mod driver;
mod functions;
mod launch;
mod pack;
mod parameters;
mod pool;
mod stream;

#[rustfmt::skip]
mod generated {
    pub(crate) mod enums;
    #[expect(clippy::too_many_arguments, reason = "these are the kernels' own parameters")]
    pub(crate) mod kernels;
}

pub use driver::{device_count, device_name};
