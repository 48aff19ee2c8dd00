//! Databases, checkpoints and weight files.
//!
//! Programs reach these items as `doppio::ops::storage` and `doppio::safetensors`, and those are
//! the paths that stay. The operators that use them are in `doppio-ops`.
#![deny(unsafe_code)]
#![warn(missing_debug_implementations)]

mod checkpoint;
mod db;
mod export;
mod location;
mod reader;
#[cfg(feature = "safetensors")]
pub mod safetensors;
mod storable;
mod stored_model;

pub use checkpoint::{load, save};
pub use db::{DbCursor, DbType, DbWriter, Record};
pub use export::{export, init_net};
pub use reader::DbReader;
pub use storable::{Storable, deserialize_blob, serialize_blob};
pub use stored_model::StoredModel;

/// For doppio's other crates and this crate's macro only. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use inventory;

    pub use crate::checkpoint::{
        Encoding, Placement, Selection, check_distinct, store, strip_through, write_blob,
    };
    pub use crate::location::Location;
    pub use crate::reader::reopen;
    pub use crate::storable::Serializer;
}
