//! Walks one version of an LMDB's tree from left to right.
//!
//! A read transaction keeps writers from reusing that version's pages. There may be none to be had,
//! as in a read-only folder, and a forked child has only its parent's, which may end at any time.
//! So each read from the file is followed by a check that its bytes cannot have been overwritten.
//! A reader without a transaction may thus fail, but it never gives a wrong record.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};

use super::environment::{Environment, Pin};
use super::format::{DAMAGED, MAX_DEPTH, Meta, NO_PAGE, Page, Target};
use super::pages::Pages;
use crate::db::{Record, Source};

pub(in crate::db) struct Reader {
    snapshot: Snapshot,
    /// The pages from the root down, each with the index of its next node.
    path: Vec<(Page, usize)>,
}

struct Snapshot {
    pages: Pages,
    meta: Meta,
    /// The read transaction, or why there is none.
    pin: Result<Pin>,
    /// A sound tree has each page once, so this bounds the work on one that loops.
    unread_bytes: u64,
}

impl Snapshot {
    fn read<T>(&mut self, size: usize, read: impl FnOnce(&Pages) -> Result<T>) -> Result<T> {
        let outcome = read(&self.pages);
        self.check_intact()?;
        let found = outcome?;
        self.unread_bytes = self.unread_bytes.checked_sub(size as u64).context(DAMAGED)?;
        Ok(found)
    }

    fn check_intact(&self) -> Result<()> {
        if self.pin.as_ref().is_ok_and(Pin::is_held) {
            return Ok(());
        }
        // The next transaction may free this version's pages, and LMDB always spares the last two
        // versions. So the third from now is the first that can overwrite them, and it starts only
        // once the second has been committed, on this version's own meta page.
        let newest = self.pages.meta(0)?.transaction.max(self.pages.meta(1)?.transaction);
        if newest <= self.meta.transaction.saturating_add(1) {
            return Ok(());
        }
        let reason = match &self.pin {
            Ok(pin) if pin.is_inherited() => {
                "its read lock, taken before a fork, ended with the parent's reader".to_owned()
            }
            Ok(_) => "another LMDB library in this process released its read lock".to_owned(),
            Err(error) => format!("it has no read lock ({error:#})"),
        };
        bail!("it was changed while it was being read, and {reason}; open it again")
    }
}

impl Reader {
    pub(in crate::db) fn open(data_file: &Path) -> Result<Self> {
        let pages = Pages::new(File::open(data_file)?)?;
        // A transaction protects its own version and all later ones, so it comes first.
        let pin = Environment::pin(data_file, pages.id());
        Self::new(pages, pin)
    }

    /// A reader of a file that nobody else writes.
    pub(super) fn of_private(file: File) -> Result<Self> {
        Self::new(Pages::new(file)?, Err(Error::msg("it is private")))
    }

    fn new(mut pages: Pages, pin: Result<Pin>) -> Result<Self> {
        let meta = pages.newest()?;
        let snapshot = Snapshot { pages, meta, pin, unread_bytes: 0 };
        let mut reader = Self { snapshot, path: Vec::new() };
        reader.rewind()?;
        Ok(reader)
    }

    fn descend(&mut self, number: u64) -> Result<()> {
        ensure!(self.path.len() < MAX_DEPTH, DAMAGED);
        let page = self.snapshot.read(self.snapshot.meta.page_size, |pages| pages.page(number))?;
        self.path.push((page, 0));
        Ok(())
    }
}

impl Source for Reader {
    fn next(&mut self, record: &mut Record) -> Result<bool> {
        while let Some((page, index)) = self.path.last_mut() {
            *index += 1;
            let Some(node) = page.node(*index - 1)? else {
                self.path.pop();
                continue;
            };
            match node.target {
                Target::Child(child) => {
                    self.descend(child)?;
                    continue;
                }
                Target::Value(value) => value.clone_into(&mut record.value),
                Target::Overflow { first_page, length } => self.snapshot.read(length, |pages| {
                    pages.read_overflow(first_page, length, &mut record.value)
                })?,
            }
            node.key.clone_into(&mut record.key);
            return Ok(true);
        }
        Ok(false)
    }

    fn rewind(&mut self) -> Result<()> {
        self.path.clear();
        self.snapshot.unread_bytes = self.snapshot.pages.size();
        match self.snapshot.meta.records.root {
            NO_PAGE => Ok(()),
            root => self.descend(root),
        }
    }
}
