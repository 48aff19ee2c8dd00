//! This process's part in the locking of an LMDB.
//!
//! Everyone who has an LMDB open holds a shared POSIX lock on the first byte of its lock file, and
//! whoever can lock that byte exclusively must be alone, and resets the file. POSIX locks
//! belong to the whole process, and closing any descriptor of the file drops them all. That is why a
//! process must not open an LMDB twice, and yet a Python program may well use py-lmdb beside doppio.
//! Three rules make it safe:
//!
//! - Doppio opens each lock file once, and keeps it in a registry that all threads share.
//! - It also locks the first byte with a lock of the open file, which conflicts with POSIX locks even
//!   within one process. So neither copy of the library thinks that it is alone.
//! - It does not close a lock file while another library in the process has it open.
//!
//! A forked child holds none of its parent's locks. It leaves the inherited entries of the registry
//! alone for ever, and makes its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{self, Arc, OnceLock, PoisonError};

use anyhow::{Context, Result, ensure};
use doppio_file::{Access, ByteLock, LockFile};
use doppio_process::Origin;
use doppio_process::sync::Mutex;

use super::check::check_header;
use super::library::{Code, Env, ReadTransaction, WriteTransaction};
use super::pages::Pages;
use super::{DATA_FILE, system};
use crate::db::files::{FileId, open_lock_file};

/// The byte of the lock file that every user of the database locks.
const IN_USE: u32 = 0;
/// The byte that doppio locks while it opens or replaces a database. The library's other locks are
/// at process ids, which are all lower.
const GATE: u32 = u32::MAX;

static REGISTRY: Mutex<Vec<Arc<Entry>>> = Mutex::new(Vec::new());

struct Entry {
    origin: Origin,
    id: FileId,
    /// The library's handle and the data file that it has mapped. It is closed before `lock_file`.
    opened: OnceLock<(Arc<Env>, FileId)>,
    lock_file: LockFile,
    /// Threads share the locks of `lock_file`, so they take this before the gate.
    gate: sync::Mutex<()>,
}

/// The two files of a database.
struct Files {
    data: PathBuf,
    lock: PathBuf,
    /// The folder, unless the database is a single file with its lock file named after it.
    folder: Option<PathBuf>,
}

impl Files {
    fn of(data_file: &Path) -> Result<Self> {
        let data = std::path::absolute(data_file)?;
        let mut beside = data.clone().into_os_string();
        beside.push("-lock");
        let beside = PathBuf::from(beside);
        let folder = data.parent().filter(|_| data.ends_with(DATA_FILE) && !beside.exists());
        let lock = folder.map_or(beside, |folder| folder.join("lock.mdb"));
        Ok(Self { folder: folder.map(Path::to_owned), data, lock })
    }
}

/// A share in the open lock file of one database.
pub(super) struct Environment {
    files: Files,
    entry: Arc<Entry>,
    /// It comes last, and so is dropped after `entry`.
    _sweep: SweepOnDrop,
}

impl Environment {
    /// Opens the lock file that goes with `data_file`, and makes it if need be.
    pub(super) fn of(data_file: &Path) -> Result<Self> {
        let files = Files::of(data_file)?;
        let entry = register(&files.lock)
            .with_context(|| format!("cannot open the lock file {}", files.lock.display()))?;
        Ok(Self { files, entry, _sweep: SweepOnDrop })
    }

    /// Begins a read transaction on the data file that the caller has open as `id`.
    pub(super) fn pin(data_file: &Path, id: FileId) -> Result<Pin> {
        // Someone who may not write the database must not leave a lock file in its owner's way.
        let writable = File::options().write(true).open(data_file).context("it is read-only")?;
        ensure!(!system::is_on_network(&writable), "it is on a network file system");
        let environment = Self::of(data_file)?;
        let (env, pages) = environment.gate()?.open()?;
        ensure!(pages.id() == id, "it has been replaced");
        let transaction = loop {
            match ReadTransaction::begin(env.clone()) {
                Err(error) if Code::is_out_of_map(&error) => {
                    env.grow_map(writable.metadata()?.len() * 2)?;
                }
                outcome => break outcome?,
            }
        };
        Ok(Pin { transaction, _environment: environment })
    }

    /// Waits until no other thread or process of doppio is opening or replacing the database.
    pub(super) fn gate(&self) -> Result<Gate<'_>> {
        let threads = self.entry.gate.lock().unwrap_or_else(PoisonError::into_inner);
        let processes = self.entry.lock_file.lock(GATE, Access::Exclusive)?;
        Ok(Gate { environment: self, _processes: processes, _threads: threads })
    }

    /// Waits for the write lock, unless that would be for ever.
    pub(super) fn begin_write<'a>(&self, env: &'a Env) -> Result<WriteTransaction<'a>> {
        // A thread in another container may have the same id, so the id alone proves nothing.
        let is_ours = system::is_write_locked_by_this_thread(self.entry.lock_file.file()?)
            && has_foreign_user(&self.entry, &REGISTRY.lock_or(Vec::new));
        ensure!(!is_ours, "this thread is inside another library's write transaction on it");
        env.begin_write()
    }
}

/// The right to open or replace a database.
pub(super) struct Gate<'a> {
    environment: &'a Environment,
    _processes: ByteLock<'a>,
    _threads: sync::MutexGuard<'a, ()>,
}

impl Gate<'_> {
    /// Keeps everyone else from opening the database. It gives `None` if anyone has it open now.
    pub(super) fn exclude_others(&self) -> Result<Option<ByteLock<'_>>> {
        let entry = &self.environment.entry;
        if entry.opened.get().is_some() {
            return Ok(None);
        }
        Ok(entry.lock_file.try_lock(IN_USE, Access::Exclusive)?)
    }

    /// Makes the lock file fit the data file, while the others are excluded. Returns whether it could.
    pub(super) fn reset(&self, last_transaction: u64) -> Result<bool> {
        Ok(system::reset_lock_file(self.environment.entry.lock_file.file()?, last_transaction)?)
    }

    /// Joins the users of the database. Returns the library's handle, and the file that it maps.
    pub(super) fn open(&self) -> Result<(Arc<Env>, Pages)> {
        let Environment { files, entry, .. } = self.environment;
        let read_pages = || -> Result<Pages> {
            let mut pages = Pages::new(File::open(&files.data)?)?;
            check_header(&mut pages)?;
            Ok(pages)
        };
        if let Some((env, id)) = entry.opened.get() {
            let pages = read_pages()?;
            ensure!(pages.id() == *id, "its data file was replaced while it was open");
            return Ok((env.clone(), pages));
        }

        let share = || entry.lock_file.lock(IN_USE, Access::Shared);
        // Whoever this waits for may die while it resets the lock file, so it looks again after.
        let in_use = self.exclude_others()?.map_or_else(share, Ok)?;
        let is_alone = in_use.convert(Access::Exclusive)?;
        let mut pages = read_pages()?;
        let in_use = if !is_alone || self.reset(pages.newest()?.transaction)? {
            in_use.convert(Access::Shared)?;
            Some(in_use)
        } else {
            // The library must then find itself alone, to reset the lock file in its own way.
            drop(in_use);
            None
        };
        let env = Env::open(files.folder.as_ref().unwrap_or(&files.data), files.folder.is_some())?;
        in_use.map_or_else(share, Ok)?.keep();
        let (env, _) = entry.opened.get_or_init(|| (Arc::new(env), pages.id()));
        Ok((env.clone(), pages))
    }
}

/// Keeps the pages of one version of a database, and of all later ones, from being reused.
pub(super) struct Pin {
    transaction: ReadTransaction,
    _environment: Environment,
}

impl Pin {
    pub(super) fn is_held(&self) -> bool {
        self.transaction.is_held()
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.transaction.is_inherited()
    }
}

fn register(path: &Path) -> Result<Arc<Entry>> {
    let mut registry = REGISTRY.lock_or(Vec::new);
    // An entry that was kept open for another library may have outlived it.
    sweep(&mut registry);
    if let Ok(metadata) = path.symlink_metadata() {
        // The library would follow a link, perhaps out of a confined folder, and overwrite its target.
        ensure!(metadata.is_file(), "it is not a plain file");
        let id = FileId::of(&metadata);
        if let Some(entry) = registry.iter().find(|e| e.id == id && e.origin.is_current()) {
            return Ok(entry.clone());
        }
    }
    let lock_file = open_lock_file(path)?;
    let entry = Arc::new(Entry {
        origin: Origin::current(),
        id: FileId::of(&lock_file.file()?.metadata()?),
        opened: OnceLock::new(),
        lock_file,
        gate: sync::Mutex::new(()),
    });
    registry.push(entry.clone());
    Ok(entry)
}

struct SweepOnDrop;

impl Drop for SweepOnDrop {
    fn drop(&mut self) {
        sweep(&mut REGISTRY.lock_or(Vec::new));
    }
}

/// Closes the lock files that nobody in this process uses any more. The caller holds the registry's
/// lock, so that none is opened again meanwhile.
fn sweep(registry: &mut Vec<Arc<Entry>>) {
    for index in (0..registry.len()).rev() {
        let entry = &registry[index];
        let is_idle = entry.origin.is_current() && Arc::strong_count(entry) == 1;
        if is_idle && !has_foreign_user(entry, registry) {
            registry.swap_remove(index);
        }
    }
}

/// Whether this process has more descriptors of the entry's lock file than the registry explains.
fn has_foreign_user(entry: &Entry, registry: &[Arc<Entry>]) -> bool {
    let Ok(descriptors) = fs::read_dir("/dev/fd") else { return false };
    let files = descriptors.flatten().flat_map(|descriptor| fs::metadata(descriptor.path()));
    let open = files.filter(|file| FileId::of(file) == entry.id).count();
    // Each of the library's handles has one, inherited or not, and so has the entry itself.
    let handles = registry.iter().filter(|e| e.id == entry.id && e.opened.get().is_some());
    open > handles.count() + 1
}
