//! Reading checkpoints. Everything is read before any blob is changed.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use doppio_blob::Blob;
use doppio_proto::{BlobProto, Definition, DeviceOption};
use doppio_tensor::{DType, Device, Tensor};
use doppio_workspace::Workspace;

use super::chunks::{Chunks, SEPARATOR};
use super::strip_through;
use crate::{DbCursor, DbType, Record, Storable, deserialize_blob};

/// Puts every blob of a checkpoint in the workspace, on the CPU, and returns their sorted names.
///
/// # Errors
/// If the database is missing, empty or damaged. No blob has then changed.
pub fn load(workspace: &Workspace, path: impl AsRef<Path>, db_type: DbType) -> Result<Vec<String>> {
    let path = path.as_ref();
    let selection = Selection::default();
    let cursor = DbCursor::open(path, db_type)?;
    let blobs = selection.read([cursor], workspace, || Ok(()))?;
    ensure!(!blobs.is_empty(), "database {} is empty", path.display());
    Ok(store(blobs, workspace))
}

/// Puts blobs in the workspace, and returns their sorted names.
pub fn store(blobs: BTreeMap<String, Blob>, workspace: &Workspace) -> Vec<String> {
    let store = |(name, blob): (String, Blob)| {
        *workspace.create_blob(&name).write() = blob;
        name
    };
    blobs.into_iter().map(store).collect()
}

/// Which blobs to read, under what names, and to where. The default is all, as named, to the CPU.
#[derive(Debug, Default)]
pub struct Selection {
    /// Each stored name loses its start, up to and including this text.
    pub strip_prefix: String,
    /// This is then put before it.
    pub add_prefix: String,
    /// The resulting names to read. `None` selects all.
    pub names: Option<HashSet<String>>,
    /// Where the tensors go.
    pub placement: Placement,
}

/// The device that a loaded tensor is put on.
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    /// This one.
    On(Device),
    /// The one that it was saved from, as this function reads the stored option.
    AsStored(fn(Option<&DeviceOption>) -> Result<Device>),
}

impl Default for Placement {
    fn default() -> Self {
        Self::On(Device::Cpu)
    }
}

#[derive(Default)]
struct Staged {
    whole: BTreeMap<String, Blob>,
    partial: BTreeMap<String, Chunks>,
}

impl Selection {
    /// Reads the selected blobs. An error from `check_cancelled` stops it between two records.
    pub fn read(
        &self,
        cursors: impl IntoIterator<Item = DbCursor>,
        workspace: &Workspace,
        check_cancelled: impl Fn() -> Result<()>,
    ) -> Result<BTreeMap<String, Blob>> {
        let mut staged = Staged::default();
        let mut record = Record::default();
        for mut cursor in cursors {
            while cursor.read(&mut record)? {
                check_cancelled()?;
                let name = self.name_of(&record.key);
                if self.names.as_ref().is_none_or(|names| names.contains(&name)) {
                    self.stage(&name, &record.value, &mut staged, workspace).with_context(
                        || format!("cannot load blob `{name}` from {}", cursor.path().display()),
                    )?;
                }
            }
            if let Some((name, chunks)) = staged.partial.first_key_value() {
                bail!(
                    "database {} is incomplete: blob `{name}` ends after {} elements",
                    cursor.path().display(),
                    chunks.elements()
                );
            }
        }
        Ok(staged.whole)
    }

    fn name_of(&self, key: &[u8]) -> String {
        let key = String::from_utf8_lossy(key);
        let stored = key.split_once(SEPARATOR).map_or(&*key, |(name, _)| name);
        self.add_prefix.clone() + strip_through(stored, &self.strip_prefix)
    }

    fn stage(
        &self,
        name: &str,
        value: &[u8],
        staged: &mut Staged,
        workspace: &Workspace,
    ) -> Result<()> {
        ensure!(!staged.whole.contains_key(name), "it is stored twice");
        let proto = BlobProto::from_binary(value).context(
            "the record is not a stored blob; training data is read by `TensorProtosDBInput`",
        )?;
        let blob = if proto.r#type() == Tensor::TYPE_NAME {
            let stored_device = proto.tensor.as_ref().and_then(|t| t.device_detail.as_ref());
            let device = match self.placement {
                Placement::On(device) => device,
                Placement::AsStored(device_of) => device_of(stored_device)?,
            };
            let chunks = staged.partial.entry(name.to_owned()).or_default();
            let Some(tensor) = chunks.add(proto)? else { return Ok(()) };
            staged.partial.remove(name);
            let stays = device == Device::Cpu || tensor.dtype() == DType::String;
            Blob::from(if stays { tensor } else { tensor.to_device(device)? })
        } else {
            deserialize_blob(&proto, workspace)?
        };
        staged.whole.insert(name.to_owned(), blob);
        Ok(())
    }
}
