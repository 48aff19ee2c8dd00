//! A value of any type, and the shared handle to it.
//!
//! ```
//! use doppio_blob::BlobHandle;
//!
//! let handle = BlobHandle::default();
//! handle.write().set(String::from("any Rust value"));
//! assert_eq!(handle.read().get::<String>()?, "any Rust value");
//! assert!(handle.read().tensor().is_err());
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod blob;
mod handle;
mod sync;
mod taken;

pub use blob::Blob;
pub use handle::{BlobHandle, BlobRead, BlobWrite};
