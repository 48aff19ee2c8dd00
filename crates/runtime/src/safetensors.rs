//! Weights in the safetensors format, which other frameworks read and write.
//!
//! ```
//! use doppio::prelude::*;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("weights.safetensors");
//! let weight = Tensor::from_slice(&[2], &[0.5f32, 2.0])?;
//! doppio::safetensors::write(&path, [("weight", &weight)])?;
//! assert_eq!(doppio::safetensors::read(&path)?, [("weight".to_owned(), weight)]);
//! # anyhow::Ok(())
//! ```

#[doc(inline)]
pub use doppio_storage::safetensors::{from_bytes, read, write};
