//! Gathers the requests of many callers into batches for one predictor.
//!
//! A model does more work for each weight that it reads when it has more rows, so a batch takes
//! less time than its requests would one by one.
//!
//! ```
//! use std::sync::Arc;
//!
//! use doppio_batching::{BatchOptions, Batcher};
//! use doppio_cpu_backend as _;
//! use doppio_predictor::{Predictor, Wait};
//! use doppio_proto::{NetDef, OperatorDef};
//! use doppio_tensor::Tensor;
//!
//! let net = NetDef::new("net").with_op(OperatorDef::new("Negative", ["x"], ["y"]));
//! let predictor = Arc::new(Predictor::new(NetDef::default(), net)?);
//! let batcher = Batcher::new(predictor, BatchOptions::new().max_rows(8))?;
//!
//! let reply = batcher.submit(vec![Tensor::from_slice(&[1, 2], &[1.0f32, 2.0])?])?;
//! assert_eq!(reply.wait(Wait::forever())?[0].data::<f32>()?, [-1.0, -2.0]);
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod batch;
mod batcher;
mod dispatcher;
mod options;
mod reply;
mod request;

pub use batcher::{Batcher, QueueFull};
pub use options::BatchOptions;
pub use reply::Reply;
