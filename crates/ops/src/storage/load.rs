//! The operator that reads checkpoints.

use anyhow::{Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::__private::device_of;
use doppio_net::gradient::none;
use doppio_net::{ControlOperator, OpContext, RunContext, register_operator};
use doppio_storage::__private::{Location, Placement, Selection, check_distinct, reopen, store};
use doppio_storage::DbCursor;
use doppio_workspace::Workspace;

use super::location;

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
            let expected = names.len();
            let found = sources.len();
            ensure!(expected == found, "expected {expected} `source_blob_names`, found {found}");
        }
        check_distinct(&sources)?;

        let placement = if cx.arg_or("keep_device", false)? {
            Placement::AsStored(device_of)
        } else {
            Placement::On(cx.device())
        };
        let selection = Selection {
            strip_prefix,
            add_prefix: cx.arg_or("add_prefix", String::new())?,
            names: (!load_all).then(|| sources.iter().cloned().collect()),
            placement,
        };
        let outputs = names.iter().zip(sources).zip(cx.outputs()).map(|((name, source), blob)| {
            Output { name: name.clone(), source, blob: blob.clone() }
        });
        Ok(Self {
            location: location::of(cx)?,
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
        let given = self.readers.iter().map(|blob| reopen(blob.read().get()?));
        named.chain(given).collect()
    }
}

impl ControlOperator for Load {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let workspace = cx.workspace();
        let check_cancelled = || Ok(cx.cancel_token().check()?);
        let mut blobs = self.selection.read(self.open(workspace)?, workspace, check_cancelled)?;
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
    Load = Load::new, inputs: 0.., outputs: 0.., gradient: none,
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
