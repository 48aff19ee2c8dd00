//! An operator-graph runtime that runs ONNX models and Caffe2's nets and plans.
//!
//! This crate links the operators and back ends, and re-exports the crates beneath it. Most programs
//! need only the [`prelude`].
//!
//! ```
//! use doppio::prelude::*;
//!
//! let workspace = Workspace::new();
//! workspace.feed("x", Tensor::from_slice(&[2], &[-1.0f32, 9.0])?);
//! let clip = OperatorDef::new("Clip", ["x"], ["y"]).with_arg("min", 0).with_arg("max", 6);
//! workspace.create_net(&NetDef::new("relu6").with_op(clip))?;
//! workspace.run_net("relu6")?;
//! assert_eq!(workspace.fetch("y")?.data::<f32>()?, [0.0, 6.0]);
//! # anyhow::Ok(())
//! ```
//!
//! | to | start at |
//! | --- | --- |
//! | serve a trained model | [`predictor::Predictor`], [`batching::Batcher`] |
//! | read, write or build a definition | [`proto::Definition`], [`proto::NetDef`] |
//! | run nets and plans | [`workspace::Workspace`], [`net::WorkspaceExt`] |
//! | feed them from other threads | [`queue::FeedQueue`] |
//! | train, and keep checkpoints | [`net::gradient::Optimizer`], [`ops::storage`] |
//! | add an operator or a function | [`net::register_operator!`], [`function::register_signature!`] |
//!
//! # Errors
//!
//! An error is an [`anyhow::Error`], whose chain leads from the plan down to the blob; `{error:#}`
//! prints all of it. The causes to branch on, with [`is`](anyhow::Error::is), are [`net::Cancelled`],
//! [`net::TimedOut`], [`net::Stalled`], [`queue::Closed`], [`queue::ProducerFailed`],
//! [`predictor::InvalidInput`], [`tensor::OverMemoryLimit`] and [`batching::QueueFull`].
//!
//! # Features
//!
//! | feature | default | adds |
//! | --- | --- | --- |
//! | `detection`, `quantized` | yes | Detectron's operators, and the `Int8*` ones |
//! | `images` | yes | `ImageInput`, and its JPEG and PNG decoders |
//! | `graph`, `onnx`, `profile`, `safetensors` | yes | the module of that name |
//! | `cuda` | no | the CUDA back end, and the module `cuda` |
//! | `mpi` | no | collective operators, and the module `mpi` |
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

#[cfg(feature = "graph")]
pub mod graph;
pub mod limits;
#[cfg(feature = "profile")]
pub mod profile;
#[cfg(feature = "safetensors")]
pub mod safetensors;

#[doc(no_inline)]
pub use anyhow;
#[doc(inline)]
pub use doppio_batching as batching;
#[doc(inline)]
pub use doppio_blob as blob;
pub use doppio_cpu_backend::{num_threads, set_num_threads};
#[cfg(feature = "cuda")]
#[doc(inline)]
pub use doppio_cuda_backend as cuda;
#[doc(inline)]
pub use doppio_function_registry as function;
#[cfg(feature = "mpi")]
#[doc(inline)]
pub use doppio_mpi_ops as mpi;
#[doc(inline)]
pub use doppio_net as net;
#[cfg(feature = "onnx")]
#[doc(inline)]
pub use doppio_onnx as onnx;
#[doc(inline)]
pub use doppio_ops as ops;
#[doc(inline)]
pub use doppio_predictor as predictor;
#[doc(inline)]
pub use doppio_proto as proto;
#[doc(inline)]
pub use doppio_queue_ops as queue;
#[doc(inline)]
pub use doppio_tensor as tensor;
#[doc(inline)]
pub use doppio_workspace as workspace;

// The chains of a parallel net share the cores with the kernels' own threads.
net::__private::register_chain_hook!(|chain| doppio_cpu_backend::__private::side_by_side(chain));

/// The names that most programs need.
pub mod prelude {
    #[doc(no_inline)]
    pub use doppio_net::{Net, RunContext, WorkspaceExt};
    #[doc(no_inline)]
    pub use doppio_predictor::{Predictor, PredictorOptions};
    #[doc(no_inline)]
    pub use doppio_proto::{Definition, ExecutionStep, NetDef, OperatorDef, PlanDef};
    #[doc(no_inline)]
    pub use doppio_tensor::{DType, Device, Tensor};
    #[doc(no_inline)]
    pub use doppio_workspace::Workspace;
}
