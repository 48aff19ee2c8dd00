//! Writing tensors in the format that a path's extension names.

use std::path::Path;

use anyhow::{Result, bail};
use doppio::ops::storage::{self, DbType};
use doppio::prelude::*;
use doppio_file::write_atomically;

use super::{extension, npy, npz, workspace_of};

/// A format that holds tensors.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TensorFormat {
    Npy,
    Npz,
    Safetensors,
    Checkpoint(DbType),
}

impl TensorFormat {
    pub(crate) const EXTENSIONS: &str = ".npy, .npz, .safetensors, .minidb, .lmdb or .leveldb";

    pub(crate) fn of(path: &Path) -> Option<Self> {
        match extension(path).as_str() {
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            "safetensors" => Some(Self::Safetensors),
            other => other.parse().ok().map(Self::Checkpoint),
        }
    }

    pub(crate) fn write(self, path: &Path, tensors: &[(String, Tensor)]) -> Result<()> {
        match (self, tensors) {
            (Self::Npy, [(_, tensor)]) => write_atomically(path, |file| npy::write(file, tensor)),
            (Self::Npy, _) => {
                bail!("an .npy file holds one tensor, not {}; use .npz", tensors.len())
            }
            (Self::Npz, _) => write_atomically(path, |file| npz::write(file, tensors)),
            (Self::Safetensors, _) => doppio::safetensors::write(
                path,
                tensors.iter().map(|(name, tensor)| (&**name, tensor)),
            ),
            (Self::Checkpoint(db_type), _) => {
                let workspace = workspace_of(tensors.iter().cloned());
                storage::save(&workspace, tensors.iter().map(|(name, _)| name), path, db_type)
            }
        }
    }
}
