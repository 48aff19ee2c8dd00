//! The CUDA back end of doppio. With the feature `cuda`, naming this crate registers device and
//! pinned memory, and the CUDA functions. NVIDIA's libraries are loaded when they are first needed,
//! so a program starts, and runs on the CPU, without them.
//!
//! Each thread queues work on a stream of its own. Each buffer remembers the work that uses it, and
//! whoever touches it next, another stream or the host, waits for just that. So executors, queues
//! and allocators need to know nothing about streams.
#![cfg(feature = "cuda")]

mod activity;
mod array;
mod blas;
mod buffer;
mod call;
mod checks;
mod dnn;
mod driver;
mod functions;
mod launch;
mod lease;
mod library;
mod pack;
mod parameters;
mod pool;
mod recording;
mod search;
mod settings;
mod stream;
mod transfer;

#[rustfmt::skip]
mod generated {
    pub(crate) mod enums;
    #[expect(clippy::too_many_arguments, reason = "these are the kernels' own parameters")]
    pub(crate) mod kernels;
}

pub use driver::{device_count, device_name};

/// For doppio's other crates only. It may change in any release.
#[doc(hidden)]
pub mod __private {
    use anyhow::{Result, anyhow};

    pub use crate::activity::{Activity, activity};
    pub use crate::dnn::uses_cudnn;
    pub use crate::driver::has_driver;
    pub use crate::search::search_python_packages;

    /// Fails, saying what to do, unless the device, the kernels and cuBLAS all load.
    pub fn check_ready(number: u16) -> Result<()> {
        crate::driver::Gpu::open(number.into())?.module()?;
        crate::blas::CUBLAS.load().map(drop).map_err(|reason| anyhow!(reason))
    }

    /// Whether matrix products may round their operands to TF32.
    pub fn allows_tf32() -> bool {
        *crate::settings::ALLOWS_TF32
    }
}
