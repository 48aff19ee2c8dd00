//! Replacing a file in one step.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};

/// Writes a file so that, whatever happens meanwhile, `path` holds its old contents or all of the
/// new ones.
///
/// `write` fills a temporary file beside `path`, which then takes its place and its permissions.
/// A pipe or a device is written directly.
///
/// # Errors
/// If `write` or the file system fails. The error names the file.
pub fn write_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    replace(path, write).with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        write(&mut writer)?;
        anyhow::Ok(writer.flush()?)
    };
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fill(&File::create(path)?);
    }

    // A symbolic link stays a link, and its target is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().context("it has no parent folder")?;
    anyhow::ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    let temporary =
        tempfile::Builder::new().prefix(".doppio-").suffix(".partial").make_in(folder, |path| {
            File::options().read(true).write(true).create_new(true).open(path)
        })?;
    if let Some(old) = old {
        temporary.as_file().set_permissions(old.permissions())?;
    }
    fill(temporary.as_file())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&path)?;
    // This makes the rename survive a power cut. Not every system can sync a folder.
    _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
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
}
