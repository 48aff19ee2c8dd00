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

mod chunks;
mod db;
mod export;
mod input;
mod load;
mod location;
mod reader;
mod save;
pub(crate) mod serializer;
#[cfg(test)]
mod tests;

pub use db::{DbCursor, DbType, DbWriter, Record};
pub use export::{export, init_net};
pub use load::load;
pub use reader::DbReader;
pub use save::save;
pub use serializer::{Storable, deserialize_blob, serialize_blob};
