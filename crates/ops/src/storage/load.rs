//! Reading blobs from databases. Everything is read before any blob is changed.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use doppio_blob::{Blob, BlobHandle};
use doppio_net::__private::device_of;
use doppio_net::{CancelToken, ControlOperator, OpContext, RunContext, register_operator};
use doppio_proto::{BlobProto, Definition};
use doppio_tensor::{DType, Device, Tensor};
use doppio_workspace::Workspace;

use super::chunks::{Chunks, SEPARATOR};
use super::location::{self, Location};
use super::save::{check_distinct, strip_through};
use super::{DbCursor, DbReader, DbType, Record, Storable, deserialize_blob};

/// Puts every blob of a checkpoint in the workspace, on the CPU, and returns their sorted names.
///
/// # Errors
/// If the database is missing, empty or damaged. No blob has then changed.
pub fn load(workspace: &Workspace, path: impl AsRef<Path>, db_type: DbType) -> Result<Vec<String>> {
    let path = path.as_ref();
    let selection = Selection { device: Some(Device::Cpu), ..Selection::default() };
    let cursor = DbCursor::open(path, db_type)?;
    let blobs = selection.read([cursor], workspace, &CancelToken::never())?;
    ensure!(!blobs.is_empty(), "database {} is empty", path.display());
    Ok(store(blobs, workspace))
}

fn store(blobs: BTreeMap<String, Blob>, workspace: &Workspace) -> Vec<String> {
    let store = |(name, blob): (String, Blob)| {
        *workspace.create_blob(&name).write() = blob;
        name
    };
    blobs.into_iter().map(store).collect()
}

/// Which blobs to read, under what names, and to where.
#[derive(Default)]
struct Selection {
    strip_prefix: String,
    add_prefix: String,
    /// `None` selects all.
    names: Option<HashSet<String>>,
    /// `None` keeps each tensor's stored device.
    device: Option<Device>,
}

#[derive(Default)]
struct Staged {
    whole: BTreeMap<String, Blob>,
    partial: BTreeMap<String, Chunks>,
}

impl Selection {
    fn read(
        &self,
        cursors: impl IntoIterator<Item = DbCursor>,
        workspace: &Workspace,
        cancel: &CancelToken,
    ) -> Result<BTreeMap<String, Blob>> {
        let (mut staged, mut record) = (Staged::default(), Record::default());
        for mut cursor in cursors {
            while cursor.read(&mut record)? {
                cancel.check()?;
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
            let device = self.device.map_or_else(|| device_of(stored_device), Ok)?;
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

struct Load {
    location: Location,
    dbs: Vec<String>,
    readers: Vec<BlobHandle>,
    selection: Selection,
    outputs: Vec<Output>,
    allow_incomplete: bool,
}

struct Output {
    name: String,
    source: String,
    blob: BlobHandle,
}

impl Load {
    fn new(cx: &OpContext) -> Result<Self> {
        let mut dbs: Vec<String> = cx.arg_or("dbs", Vec::new())?;
        if !cx.inputs().is_empty() {
            dbs.clear();
        } else if dbs.is_empty() {
            dbs.push(cx.required_arg("db")?);
        }
        check_distinct(&dbs)?;

        let names = &cx.def().output;
        let load_all = cx.arg_or("load_all", false)?;
        let strip_prefix = cx.arg_or("strip_prefix", String::new())?;
        let mut sources: Vec<String> = cx.arg_or("source_blob_names", Vec::new())?;
        if sources.is_empty() {
            sources.clone_from(names);
        } else {
            ensure!(
                !load_all && strip_prefix.is_empty(),
                "`source_blob_names` goes with neither `load_all` nor `strip_prefix`"
            );
            let (expected, found) = (names.len(), sources.len());
            ensure!(expected == found, "expected {expected} `source_blob_names`, found {found}");
        }
        check_distinct(&sources)?;

        let selection = Selection {
            strip_prefix,
            add_prefix: cx.arg_or("add_prefix", String::new())?,
            names: (!load_all).then(|| sources.iter().cloned().collect()),
            device: (!cx.arg_or("keep_device", false)?).then(|| cx.device()),
        };
        let outputs = names.iter().zip(sources).zip(cx.outputs()).map(|((name, source), blob)| {
            Output { name: name.clone(), source, blob: blob.clone() }
        });
        Ok(Self {
            location: Location::new(cx)?,
            dbs,
            readers: cx.inputs().to_vec(),
            selection,
            outputs: outputs.collect(),
            allow_incomplete: !load_all && cx.arg_or("allow_incomplete", false)?,
        })
    }

    fn open(&self, workspace: &Workspace) -> Result<Vec<DbCursor>> {
        let named = self.dbs.iter().map(|db| {
            let (path, db_type) = self.location.resolve(db, workspace)?;
            DbCursor::open(path, db_type)
        });
        let given = self.readers.iter().map(|blob| blob.read().get::<DbReader>()?.reopen());
        named.chain(given).collect()
    }
}

impl ControlOperator for Load {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let workspace = cx.workspace();
        let mut blobs = self.selection.read(self.open(workspace)?, workspace, cx.cancel_token())?;
        let sources = self.outputs.iter().map(|output| output.source.as_str());
        let missing: Vec<_> = sources.filter(|&source| !blobs.contains_key(source)).collect();
        ensure!(
            missing.is_empty() || self.allow_incomplete,
            "the database lacks `{}`",
            missing.join("`, `")
        );

        for output in &self.outputs {
            match blobs.remove(&output.source) {
                Some(blob) => *output.blob.write() = blob,
                // Only creating this operator made the blob.
                None if output.blob.read().is_empty() => _ = workspace.remove_blob(&output.name),
                None => {}
            }
        }
        store(blobs, workspace);
        Ok(())
    }
}

register_operator! {
    /// Reads its outputs from the databases that it names, or from those of its inputs, which are
    /// readers from `CreateDB`. If it fails, no blob has changed.
    Load = Load::new, inputs: 0.., outputs: 0..,
        args: [("db", "The database's path."), ("dbs", "Several paths, in place of `db`.")],
        args: location::ARGS,
        args: [
            ("load_all", "Read every blob, and not only the outputs."),
            ("source_blob_names", "The stored name of each output."),
            ("strip_prefix", "Drop each stored name's start, up to and including this text."),
            ("add_prefix", "Then put this before each stored name."),
            ("allow_incomplete", "Leave alone the outputs that are not stored."),
            ("keep_device", "Put each tensor where it was saved from, not on this operator's device."),
        ];
}
