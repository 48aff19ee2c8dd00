//! Named blobs and nets, in nested scopes.
//!
//! The methods that create and run nets come from `WorkspaceExt` in `doppio-net`.
//!
//! ```
//! use doppio_tensor::Tensor;
//! use doppio_workspace::Workspace;
//!
//! let parent = Workspace::new();
//! parent.feed("weight", Tensor::scalar(2.0f32));
//!
//! let child = parent.child();
//! child.feed("x", Tensor::scalar(1.0f32));
//! assert_eq!(child.fetch("weight")?.item::<f32>()?, 2.0);
//! assert!(!parent.has_blob("x"));
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod blobs;
mod files;
mod forwarding;
mod nets;
mod pool;
mod sizes;
mod workspace;

pub use pool::ThreadPool;
pub use sizes::BlobSizes;
pub use workspace::Workspace;
