//! Checkpoints, databases and exported models.
//!
//! ```
//! use doppio_ops::storage::{self, DbType};
//! use doppio_tensor::Tensor;
//! use doppio_workspace::Workspace;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("checkpoint");
//! let trained = Workspace::new();
//! trained.feed("weight", Tensor::scalar(0.5f32));
//! storage::save(&trained, ["weight"], &path, DbType::MiniDb)?;
//!
//! let resumed = Workspace::new();
//! assert_eq!(storage::load(&resumed, &path, DbType::MiniDb)?, ["weight"]);
//! assert_eq!(resumed.fetch("weight")?.item::<f32>()?, 0.5);
//! # anyhow::Ok(())
//! ```

mod batcher;
#[cfg(feature = "images")]
mod images;
mod input;
mod load;
mod location;
mod prefetch;
mod save;
#[cfg(test)]
mod tests;

#[doc(inline)]
pub use doppio_storage::{
    DbCursor, DbReader, DbType, DbWriter, Record, Storable, StoredModel, deserialize_blob, export,
    init_net, load, save, serialize_blob,
};
