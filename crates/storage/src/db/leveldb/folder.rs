//! The names of a LevelDB's files.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The file that names the manifest. Replacing it commits.
pub(in crate::db) const CURRENT: &str = "CURRENT";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Log,
    Manifest,
    Table,
    /// A table under the name that LevelDB gave it before version 1.14.
    OldTable,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Log, Self::Manifest, Self::Table, Self::OldTable];

    pub(super) fn name(self, number: u64) -> String {
        match self {
            Self::Log => format!("{number:06}.log"),
            Self::Manifest => format!("MANIFEST-{number:06}"),
            Self::Table => format!("{number:06}.ldb"),
            Self::OldTable => format!("{number:06}.sst"),
        }
    }
}

/// The kind and the number of a file, if LevelDB could have named it.
pub(super) fn parse_name(name: &str) -> Option<(Kind, u64)> {
    let number = name.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().ok()?;
    Some((Kind::ALL.into_iter().find(|kind| kind.name(number) == name)?, number))
}

pub(super) fn numbered_files(folder: &Path) -> Result<Vec<(Kind, u64)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        files.extend(entry?.file_name().to_str().and_then(parse_name));
    }
    Ok(files)
}

/// Opens a plain file. Opening a pipe could wait for ever.
pub(super) fn open(path: &Path) -> Result<File> {
    ensure!(path.is_file(), "there is no file {}", path.display());
    File::open(path).with_context(|| format!("cannot open {}", path.display()))
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}
