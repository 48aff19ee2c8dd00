//! Replacing a file in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

const PREFIX: &str = ".doppio-";
const SUFFIX: &str = ".partial";
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// A file that takes the place of another only once it is whole.
///
/// Whatever happens meanwhile, the path holds its old contents or all of the new ones. Dropping
/// this without a [`commit`](Self::commit) leaves the old ones. A pipe or a device is written
/// directly.
#[derive(Debug)]
pub struct AtomicFile {
    writer: BufWriter<File>,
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
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            let writer = BufWriter::new(File::create(path)?);
            return Ok(Self { writer, temporary: None, target: path.to_owned() });
        }

        // A symbolic link stays a link, and its target is replaced.
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().context("it has no parent folder")?;
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        remove_abandoned(folder);
        let (file, temporary) = tempfile::Builder::new()
            .prefix(PREFIX)
            .suffix(SUFFIX)
            .make_in(folder, |path| File::create_new(path))?
            .into_parts();
        // The lock only marks the file as in use, and not every file system has locks.
        _ = file.try_lock();
        if let Some(old) = old {
            file.set_permissions(old.permissions())?;
        }
        let writer = BufWriter::with_capacity(1 << 16, file);
        Ok(Self { writer, temporary: Some(temporary), target })
    }

    /// Puts the new contents on disk, and then in place.
    ///
    /// # Errors
    /// If the file system fails, in which case the old contents stay.
    pub fn commit(mut self) -> Result<()> {
        self.writer.flush()?;
        let Some(temporary) = self.temporary else { return Ok(()) };
        self.writer.get_ref().sync_all()?;
        temporary.persist(&self.target)?;
        // This makes the rename survive a power cut. Not every system can sync a folder.
        _ = self.target.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

impl Seek for AtomicFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.writer.seek(position)
    }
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
        let slow = AtomicFile::create(folder.path().join("slow"))?;
        slow.writer.get_ref().set_modified(long_ago)?;

        write_atomically(folder.path().join("quick"), |_| Ok(()))?;
        assert!(!abandoned.exists());
        slow.commit()
    }
}
