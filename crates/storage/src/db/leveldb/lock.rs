//! Keeping other writers out of a LevelDB.
//!
//! LevelDB's library locks all of the file `LOCK` for as long as it has the database open, which may
//! be for ever. So a commit refuses to wait for that, and waits only for doppio's other commits. It
//! tells them apart by two bytes: every commit shares the first, and they take turns at the second.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, bail};
use doppio_file::{Access, LockFile};
use doppio_process::sync::Mutex;

use crate::db::files::{FileId, open_lock_file};

const PRESENCE_BYTE: u32 = 0;
const TURN_BYTE: u32 = 1;

/// The lock files of refused commits. The library may be in this very process, and then closing any
/// descriptor of its file would release its lock.
static PARKED: Mutex<Vec<(FileId, LockFile)>> = Mutex::new(Vec::new());

/// Waits for this commit's turn, which lasts as long as the result. That is `None` if the file system
/// has no locks.
pub(super) fn exclude_writers(folder: &Path) -> Result<Option<LockFile>> {
    let lock_file = open(&folder.join("LOCK"))?;
    let is_present = match lock_file.try_lock(PRESENCE_BYTE, Access::Shared) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
        presence => presence?.map(|lock| lock.keep()).is_some(),
    };
    if !is_present {
        let id = FileId::of(&lock_file.file()?.metadata()?);
        PARKED.lock().push((id, lock_file));
        bail!("another program has it open, and LevelDB admits only one writer");
    }
    lock_file.lock(TURN_BYTE, Access::Exclusive)?.keep();
    Ok(Some(lock_file))
}

fn open(path: &Path) -> Result<LockFile> {
    let id = path.metadata().ok().as_ref().map(FileId::of);
    let is_reusable =
        |(parked, file): &mut (_, LockFile)| Some(*parked) == id && file.file().is_ok();
    if let Some((_, lock_file)) = PARKED.lock().extract_if(.., is_reusable).next() {
        return Ok(lock_file);
    }
    Ok(open_lock_file(path)?)
}
