//! An operator-graph runtime that runs Caffe2's nets and plans.
//!
//! This crate links the operators and back ends, and re-exports the crates beneath it.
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
#![forbid(unsafe_code)]

#[cfg(feature = "graph")]
pub mod graph;
#[cfg(feature = "profile")]
pub mod profile;
#[cfg(feature = "safetensors")]
pub mod safetensors;

pub use doppio_blob as blob;
pub use doppio_cpu_backend::{num_threads, set_num_threads};
#[cfg(feature = "cuda")]
pub use doppio_cuda_backend as cuda;
pub use doppio_function_registry as function;
#[cfg(feature = "mpi")]
pub use doppio_mpi_ops as mpi;
pub use doppio_net as net;
pub use doppio_ops as ops;
pub use doppio_predictor as predictor;
pub use doppio_proto as proto;
pub use doppio_queue_ops as queue;
pub use doppio_tensor as tensor;
pub use doppio_workspace as workspace;

// The chains of a parallel net share the cores with the kernels' own threads.
net::__private::inventory::submit!(net::TaskHook::new(
    |_, chain| doppio_cpu_backend::side_by_side(chain)
));

/// The names that most programs need.
pub mod prelude {
    pub use doppio_net::{Net, RunContext, WorkspaceExt};
    pub use doppio_predictor::{Predictor, PredictorOptions};
    pub use doppio_proto::{Definition, ExecutionStep, NetDef, OperatorDef, PlanDef};
    pub use doppio_tensor::{DType, Device, Tensor};
    pub use doppio_workspace::Workspace;
}
