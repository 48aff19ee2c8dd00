//! Optimises a net whose weights are fixed, and serves it from many threads.
//!
//! ```
//! use doppio_cpu_backend as _;
//! use doppio_predictor::Predictor;
//! use doppio_proto::{NetDef, OperatorDef};
//! use doppio_tensor::Tensor;
//!
//! let clip = OperatorDef::new("Clip", ["x"], ["y"]).with_arg("max", 6);
//! let predictor = Predictor::new(NetDef::default(), NetDef::new("net").with_op(clip))?;
//! assert_eq!(predictor.inputs(), ["x"]);
//! assert_eq!(predictor.run(&[&Tensor::scalar(7.0f32)])?, [Tensor::scalar(6.0f32)]);
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

#[cfg(feature = "caffe2")]
mod caffe2;
mod engine;
mod error;
mod interface;
mod memory;
mod names;
mod options;
mod passes;
mod plan;
mod predictor;
mod replay;
mod retarget;
mod run;
mod session;
mod spares;
#[cfg(test)]
mod testing;

#[cfg(feature = "caffe2")]
pub use caffe2::summary::{ModelSummary, Parameter};
#[doc(inline)]
pub use doppio_graph::{Port, Size, ValueType};
// What a run takes and may fail with, so that a service needs no other crate for them.
#[doc(no_inline)]
pub use doppio_net::{CancelToken, Cancelled, TimedOut, Wait};
#[doc(no_inline)]
pub use doppio_tensor::OverMemoryLimit;
pub use error::InvalidInput;
pub use options::PredictorOptions;
pub use predictor::Predictor;
pub use retarget::retarget;
pub use session::Session;

/// For doppio's other crates only. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use doppio_symbolic as symbolic;

    #[cfg(feature = "caffe2")]
    pub use crate::caffe2::shapes::{BlobFact, Effort, Shapes};
    pub use crate::plan::{GraphModel, Overrides, load_graph};
}
