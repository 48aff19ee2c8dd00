//! Reading a LevelDB, without a lock and without changing it.
//!
//! Opening reads the manifest and the logs, and opens the tables. If the manifest has changed by then,
//! a writer has come in between, and it starts again. Tables never change, and an open one outlives
//! its removal, so the reader keeps seeing the same records.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::coding::{Entry, user_key};
use super::folder::{self, Kind};
use super::log;
use super::manifest::{self, Manifest, TableInfo};
use super::merge::{Merge, Run, run_of};
use super::table::Table;
use crate::db::{Record, Source};

/// The most tables that a reader keeps open. A large database has more than a process may open, so
/// the older ones are opened when their turn comes.
const MAX_HELD_TABLES: usize = 64;

/// How often opening starts again.
const MAX_ATTEMPTS: usize = 1000;

/// What a database held at one moment.
#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) manifest: Manifest,
    /// The writes in the logs, sorted as a run is.
    pub(super) logged: Arc<[Entry]>,
}

impl Snapshot {
    pub(super) fn read(folder: &Path, manifest_path: &Path) -> Result<Self> {
        let cannot_use = |path: &Path| format!("cannot use {}", path.display());
        let manifest = Manifest::parse(&folder::read(manifest_path)?)
            .with_context(|| cannot_use(manifest_path))?;
        let mut logged = Vec::new();
        for (kind, number) in folder::numbered_files(folder)? {
            if kind == Kind::Log && manifest.needs_log(number) {
                let path = folder.join(kind.name(number));
                logged.extend(
                    log::entries(&folder::read(&path)?).with_context(|| cannot_use(&path))?,
                );
            }
        }
        logged.sort_by(|a, b| (&a.key, Reverse(a.sequence)).cmp(&(&b.key, Reverse(b.sequence))));
        Ok(Self { manifest, logged: logged.into() })
    }

    pub(super) fn logged_run(&self) -> Run {
        let logged = self.logged.clone();
        Box::new((0..logged.len()).map(move |index| Ok(logged[index].clone())))
    }
}

/// A table, which may be open already.
#[derive(Clone)]
struct Link {
    info: TableInfo,
    held: Option<Arc<Table>>,
}

impl Link {
    fn run(self, folder: &Path) -> Run {
        let open = || Table::open(folder, &self.info).context("it was damaged or rewritten");
        run_of(self.held.map_or_else(|| open().map(Arc::new), Ok).and_then(Table::entries))
    }
}

pub(in crate::db) struct Reader {
    folder: PathBuf,
    snapshot: Snapshot,
    /// The tables of one chain follow each other without overlap, so they are read one at a time.
    chains: Vec<Vec<Link>>,
    /// After a failure this holds its message, since going on would leave records out.
    entries: Result<Merge, String>,
}

impl Reader {
    pub(in crate::db) fn open(folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        let state = || {
            let path = manifest::current(&folder)?;
            let size = path.metadata().map(|metadata| metadata.len()).ok();
            anyhow::Ok((path, size))
        };
        for _ in 0..MAX_ATTEMPTS {
            let before = state()?;
            let opened = Self::open_at(&folder, &before.0);
            if state()? == before {
                return opened;
            }
        }
        bail!("it changes too fast to be opened")
    }

    fn open_at(folder: &Path, manifest_path: &Path) -> Result<Self> {
        let snapshot = Snapshot::read(folder, manifest_path)?;
        let mut links = Vec::new();
        for info in snapshot.manifest.tables.iter().rev() {
            let held = (links.len() < MAX_HELD_TABLES).then(|| Table::open(folder, info));
            links.push(Link { info: info.clone(), held: held.transpose()?.map(Arc::new) });
        }
        let entries = Ok(Merge::new(Vec::new()));
        let mut reader =
            Self { folder: folder.to_owned(), snapshot, chains: chains(links), entries };
        reader.rewind()?;
        Ok(reader)
    }
}

/// Deals tables into as few chains as their overlaps allow.
fn chains(mut links: Vec<Link>) -> Vec<Vec<Link>> {
    links.sort_by(|a, b| user_key(&a.info.smallest).cmp(user_key(&b.info.smallest)));
    let mut chains: Vec<Vec<Link>> = Vec::new();
    for link in links {
        let ends_before =
            |last: &Link| user_key(&last.info.largest) < user_key(&link.info.smallest);
        match chains.iter_mut().find(|chain| chain.last().is_some_and(ends_before)) {
            Some(chain) => chain.push(link),
            None => chains.push(vec![link]),
        }
    }
    chains
}

impl Source for Reader {
    fn next(&mut self, record: &mut Record) -> Result<bool> {
        let entries = self.entries.as_mut().map_err(|cause| anyhow::Error::msg(cause.clone()))?;
        let present = entries.find_map(|entry| {
            entry.map(|Entry { key, value, .. }| Some(Record { key, value: value? })).transpose()
        });
        let found =
            present.transpose().inspect_err(|error| self.entries = Err(format!("{error:#}")))?;
        Ok(found.map(|found| *record = found).is_some())
    }

    fn rewind(&mut self) -> Result<()> {
        let tables = self.chains.iter().cloned().map(|chain| -> Run {
            let folder = self.folder.clone();
            Box::new(chain.into_iter().flat_map(move |link| link.run(&folder)))
        });
        self.entries = Ok(Merge::new(tables.chain([self.snapshot.logged_run()]).collect()));
        Ok(())
    }
}
