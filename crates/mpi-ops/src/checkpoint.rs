//! Saving a job, and resuming it with any number of ranks.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use doppio_net::RunContext;
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::Tensor;

use crate::data_parallel::DataParallel;
use crate::world::CommonWorld;

const WORLD: &str = DataParallel::WORLD;
const FOUND: &str = "mpi/checkpoint_found";

/// A minidb file with the state of a [data-parallel](DataParallel) net, which all ranks share.
///
/// Only rank 0 touches the file, so the hosts need no common file system.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    path: PathBuf,
    blobs: BTreeSet<String>,
}

impl Checkpoint {
    /// Keeps the tensors that `net` carries from one run to the next: the parameters that it
    /// updates, the optimizer's state, running statistics and iteration counts.
    ///
    /// A relative `path` starts at the current folder, not at the workspace's root.
    pub fn new(path: impl Into<PathBuf>, net: &NetDef) -> Self {
        let mut written = HashSet::new();
        let mut inherited = HashSet::new();
        for op in net.all_ops() {
            // `Iter` need not list the count that it reads.
            let reads = if op.r#type() == "Iter" { &op.output } else { &op.input };
            inherited.extend(reads.iter().filter(|&input| !written.contains(input)));
            written.extend(&op.output);
        }
        let blobs = inherited.intersection(&written).map(|&name| name.clone()).collect();
        Self { path: path.into(), blobs }
    }

    /// Keeps these tensors too, such as parameters that the net does not update.
    #[must_use]
    pub fn with_blobs(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.blobs.extend(names.into_iter().map(Into::into));
        self
    }

    /// Has rank 0 replace the file, atomically. Every rank must call it, and waits until that is done.
    pub fn save(&self, cx: &RunContext) -> Result<()> {
        if is_first_rank(cx)? {
            let save = OperatorDef::new("Save", self.tensors(cx), OperatorDef::NO_BLOBS);
            cx.run_operator_once(&self.locate(save, "db")?)?;
        }
        cx.run_operator_once(&OperatorDef::new("Barrier", [WORLD], OperatorDef::NO_BLOBS))
    }

    /// If the file exists, gives every rank its tensors and returns true.
    ///
    /// Every rank must call it, after the init net.
    pub fn resume(&self, cx: &RunContext) -> Result<bool> {
        let workspace = cx.workspace();
        let is_first = is_first_rank(cx)?;
        let broadcast =
            |blob| cx.run_operator_once(&OperatorDef::new("Broadcast", [WORLD, blob], [blob]));
        workspace.feed(FOUND, Tensor::scalar(false));
        if is_first {
            let exists = OperatorDef::new("DBExists", OperatorDef::NO_BLOBS, [FOUND]);
            cx.run_operator_once(&self.locate(exists, "db_name")?)?;
        }
        broadcast(FOUND)?;
        let found = workspace.fetch(FOUND)?.item()?;
        workspace.remove_blob(FOUND);
        if found {
            let tensors = self.tensors(cx);
            if is_first {
                let load = OperatorDef::new("Load", OperatorDef::NO_BLOBS, &tensors);
                cx.run_operator_once(&self.locate(load, "db")?.with_arg("keep_device", true))?;
            }
            tensors.into_iter().try_for_each(broadcast)?;
        }
        Ok(found)
    }

    /// Its blobs, less any that hold something else, such as a mutex, or do not exist.
    fn tensors(&self, cx: &RunContext) -> Vec<&str> {
        let is_tensor = |name: &&str| {
            cx.workspace().find_blob(name).is_some_and(|blob| blob.read().tensor().is_ok())
        };
        self.blobs.iter().map(String::as_str).filter(is_tensor).collect()
    }

    fn locate(&self, op: OperatorDef, argument: &str) -> Result<OperatorDef> {
        let path = self.path.to_str();
        let path = path.with_context(|| format!("{} is not UTF-8", self.path.display()))?;
        Ok(op
            .with_arg(argument, path)
            .with_arg("db_type", "minidb")
            .with_arg("absolute_path", true))
    }
}

fn is_first_rank(cx: &RunContext) -> Result<bool> {
    let blob = cx.workspace().blob(WORLD).context("run the data-parallel init net first")?;
    let rank = blob.read().get::<CommonWorld>()?.place().rank;
    Ok(rank == 0)
}
