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

mod check;
mod graph;
mod interface;
mod options;
mod passes;
mod predictor;
mod retarget;
mod session;
mod summary;

use doppio_ops as _;
pub use options::PredictorOptions;
pub use predictor::Predictor;
pub use retarget::retarget;
pub use session::Session;
pub use summary::{ModelSummary, Parameter};
