//! Named blobs and nets, in nested scopes.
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

mod blobs;
mod forwarding;
mod nets;
mod pool;
mod sizes;
mod workspace;

pub use pool::ThreadPool;
pub use sizes::BlobSizes;
pub use workspace::Workspace;
