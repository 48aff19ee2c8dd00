//! The CPU functions of doppio.
//!
//! Naming this crate registers them:
//!
//! ```
//! use doppio_cpu_backend as _;
//! use doppio_function_registry::{BoundFunction, FuncConfig};
//! use doppio_tensor::{Device, Tensor};
//!
//! let mut clip = BoundFunction::new("Clip", Device::Cpu, &FuncConfig::new().with("max", 6)?)?;
//! let mut y = Tensor::default();
//! clip.calc_into(&[(&Tensor::scalar(7.0f32)).into()], &mut [&mut y])?;
//! assert_eq!(y.item::<f32>()?, 6.0);
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]

mod arguments;
mod attention;
mod convolution;
mod detection;
mod elementwise;
mod embedding;
mod linear;
mod loss;
mod movement;
mod normalization;
mod optimizer;
mod paddle;
mod pooling;
mod quantized;
mod recurrent;
mod reduction;
#[cfg(any(test, feature = "testing"))]
mod reference;

pub use doppio_kernels::{num_threads, set_num_threads};

/// For doppio's other crates only. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use doppio_kernels::check_environment;
    pub use doppio_kernels::threads::side_by_side;
}
