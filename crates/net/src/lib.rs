//! Operators, and the nets and plans that run them.
//!
//! [`WorkspaceExt`] creates and runs nets and plans, and a [`RunContext`] cancels or observes a run.
//!
//! An operator registers where it is defined, in any crate:
//!
//! ```
//! use anyhow::Result;
//! use doppio_net::{Io, WorkspaceExt, register_operator};
//! use doppio_proto::OperatorDef;
//! use doppio_tensor::Tensor;
//! use doppio_workspace::Workspace;
//!
//! fn rank(io: &mut Io) -> Result<()> {
//!     let rank = io.input(0)?.rank() as i64;
//!     io.output(0).assign(&[], &[rank])
//! }
//!
//! register_operator! {
//!     /// The number of dimensions of the input.
//!     Rank = |_| Ok(rank), inputs: 1, outputs: 1;
//! }
//!
//! let workspace = Workspace::new();
//! workspace.feed("x", Tensor::from_slice(&[1, 2], &[3.0f32, 4.0])?);
//! workspace.run_operator_once(&OperatorDef::new("Rank", ["x"], ["rank"]))?;
//! assert_eq!(workspace.fetch("rank")?.item::<i64>()?, 2);
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod executor;
pub mod gradient;
mod input;
mod io;
mod limits;
mod nesting;
mod net;
mod node;
mod observer;
mod offload;
mod op_context;
mod operator;
mod panics;
mod plan;
mod register;
mod registry;
mod run_context;
mod schema;
mod sync;
mod wait;
mod watch;
mod wiring;
mod workspace_ext;

pub use input::{Indices, Input};
pub use io::Io;
pub use limits::{MAX_NESTING, MAX_THREADS};
pub use net::Net;
pub use observer::{Observer, OperatorEvent};
pub use op_context::OpContext;
pub use operator::{ControlOperator, Operator};
pub use plan::{PlanOptions, Progress};
pub use register::OperatorOptions;
pub use registry::{find_operator, operators};
pub use run_context::RunContext;
pub use schema::OperatorSchema;
pub use wait::{CancelOnDrop, CancelToken, Cancelled, Signal, TimedOut, Wait};
pub use watch::Stalled;
pub use workspace_ext::WorkspaceExt;

/// For this crate's macros and doppio's other crates only. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use inventory;

    pub use crate::__register_chain_hook as register_chain_hook;
    pub use crate::executor::ChainHook;
    pub use crate::gradient::maker::differentiate;
    pub use crate::observer::StepLabel;
    pub use crate::op_context::{device_of, later_operators};
    pub use crate::panics::{Panicked, catching_panics};
    pub use crate::registry::{OperatorEntry, OperatorFamily};
}
