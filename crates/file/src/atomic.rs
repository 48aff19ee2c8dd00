//! Replacing a file in one step.
//!
//! The new contents go to a temporary file on the same file system, which is synced and then renamed.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doppio_process::ProcessBound;
use tempfile::TempPath;

const PREFIX: &str = ".doppio-";
const SUFFIX: &str = ".partial";
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// A file that takes the place of another only once it is whole.
///
/// Whatever happens meanwhile, the path holds its old contents or all of the new ones. Dropping
/// this without a [`commit`](Self::commit) leaves the old ones. A pipe or a device is written
/// directly. A forked child can neither write, commit nor remove its parent's file.
#[derive(Debug)]
pub struct AtomicFile(ProcessBound<Pending>);

#[derive(Debug)]
struct Pending {
    writer: BufWriter<File>,
    /// `None` if the writer is on the target itself.
    temporary: Option<TempPath>,
    target: PathBuf,
}

impl AtomicFile {
    /// Starts a temporary file beside `path`, with the permissions of the file there now.
    ///
    /// # Errors
    /// If the folder does not exist or cannot be written.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if fs::metadata(path).is_ok_and(|old| !old.is_file()) {
            return Ok(Self::new(File::create(path)?, None, path.to_owned()));
        }
        // A symbolic link stays a link, and its target is replaced.
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        Self::create_beside(&target, &target)
    }

    /// Starts the temporary file beside `sibling`, for a `target` whose folder is yet to be made.
    ///
    /// # Errors
    /// If the folder of `sibling` does not exist or cannot be written.
    pub fn create_beside(sibling: &Path, target: &Path) -> Result<Self> {
        let sibling = std::path::absolute(sibling)?;
        let folder = sibling.parent().context("it has no parent folder")?;
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        remove_abandoned(folder);
        let (file, temporary) = tempfile::Builder::new()
            .prefix(PREFIX)
            .suffix(SUFFIX)
            .make_in(folder, |path| File::create_new(path))?
            .into_parts();
        // The lock only marks the file as in use, and not every file system has locks.
        _ = file.try_lock();
        if let Ok(old) = fs::metadata(target) {
            file.set_permissions(old.permissions())?;
        }
        Ok(Self::new(file, Some(temporary), std::path::absolute(target)?))
    }

    fn new(file: File, temporary: Option<TempPath>, target: PathBuf) -> Self {
        let writer = BufWriter::with_capacity(1 << 16, file);
        Self(ProcessBound::new("this unfinished file", Pending { writer, temporary, target }))
    }

    fn writer(&mut self) -> io::Result<&mut BufWriter<File>> {
        Ok(&mut self.0.get_mut().map_err(io::Error::other)?.writer)
    }

    /// The temporary file, with all that was written so far.
    ///
    /// # Errors
    /// If the file system fails.
    pub fn contents(&mut self) -> io::Result<&File> {
        let writer = self.writer()?;
        writer.flush()?;
        Ok(writer.get_ref())
    }

    /// Puts the new contents on disk, and then in place.
    ///
    /// # Errors
    /// If the file system fails, in which case the old contents stay.
    pub fn commit(self) -> Result<()> {
        let Pending { mut writer, temporary, target } = self.0.into_inner()?;
        writer.flush()?;
        let Some(temporary) = temporary else { return Ok(()) };
        writer.get_ref().sync_all()?;
        temporary.persist(&target).map_err(|failure| failure.error)?;
        settle(writer.get_ref(), &target);
        Ok(())
    }

    /// Commits unless the path is taken, even by a file that appears at the last moment. If it is
    /// taken, this file is handed back.
    ///
    /// # Errors
    /// If the file system fails.
    pub fn commit_if_absent(mut self) -> Result<Option<Self>> {
        if self.0.get()?.target.exists() {
            return Ok(Some(self));
        }
        self.contents()?.sync_all()?;
        let pending = self.0.get_mut()?;
        let temporary = pending.temporary.take().context("it was removed")?;
        match temporary.persist_noclobber(&pending.target) {
            Ok(()) => {
                settle(pending.writer.get_ref(), &pending.target);
                Ok(None)
            }
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => {
                pending.temporary = Some(failure.path);
                Ok(Some(self))
            }
            Err(failure) => Err(failure.error.into()),
        }
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer()?.flush()
    }
}

impl Seek for AtomicFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.writer()?.seek(position)
    }
}

/// Finishes with a file that has just been renamed to `path`.
fn settle(file: &File, path: &Path) {
    // Closing the file would not do this while a forked child has it open.
    _ = file.unlock();
    sync_parent(path);
}

/// Makes the name of a new file or folder survive a power cut, where folders can be synced.
pub fn sync_parent(path: &Path) {
    _ = path.parent().map(|folder| File::open(folder)?.sync_all());
}

/// Removes the temporary files of writers that were killed, so that they do not fill the disk.
fn remove_abandoned(folder: &Path) {
    let is_abandoned = |path: &Path| {
        let metadata = path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
        let is_old = metadata.modified().ok()?.elapsed().ok()? > ABANDONED_AFTER;
        Some(is_old && File::open(path).ok()?.try_lock().is_ok())
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_ours = name.to_str().is_some_and(|n| n.starts_with(PREFIX) && n.ends_with(SUFFIX));
        if is_ours && is_abandoned(&entry.path()) == Some(true) {
            _ = fs::remove_file(entry.path());
        }
    }
}

/// Fills an [`AtomicFile`] and commits it.
///
/// # Errors
/// If `write` or the file system fails. The error names the file.
pub fn write_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut AtomicFile) -> Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    AtomicFile::create(path)
        .and_then(|mut file| write(&mut file).and_then(|()| file.commit()))
        .with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("model");
        write_atomically(&path, |file| Ok(file.write_all(b"old")?))?;
        let failed = write_atomically(&path, |file| {
            file.write_all(&[0; 1 << 17])?;
            anyhow::bail!("the disk is full")
        });
        assert!(format!("{:#}", failed.unwrap_err()).ends_with("model: the disk is full"));
        assert_eq!(fs::read(&path)?, b"old");
        assert_eq!(fs::read_dir(&folder)?.count(), 1);
        Ok(())
    }

    #[test]
    fn what_a_killed_writer_left_is_removed_but_not_what_a_live_one_holds() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let long_ago = std::time::SystemTime::now() - 2 * ABANDONED_AFTER;
        let abandoned = folder.path().join(format!("{PREFIX}abcdef{SUFFIX}"));
        File::create(&abandoned)?.set_modified(long_ago)?;
        let mut slow = AtomicFile::create(folder.path().join("slow"))?;
        slow.contents()?.set_modified(long_ago)?;

        write_atomically(folder.path().join("quick"), |_| Ok(()))?;
        assert!(!abandoned.exists());
        slow.commit()
    }
}
