//! The files that a model's tensors lie in.
//!
//! A model names its external data by relative paths, which must lead to files in its folder. A
//! download cache links each file of a model to one common store, so where the model itself is a
//! link, the folder that it leads to counts as well. A store may also spread its files over
//! folders by their hashes, as Hugging Face's does, and then its other such files count.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;

/// A whole file, mapped for reading.
#[derive(Clone)]
pub(super) struct Mapping(Arc<Mmap>);

#[expect(unsafe_code, reason = "another process could change the file")]
impl Mapping {
    pub(super) fn open(path: &Path) -> Result<Self> {
        // Opening a pipe would wait for a writer.
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        // SAFETY: the documentation of `Model::open` asks that the files stay as they are.
        Ok(Self(Arc::new(unsafe { Mmap::map(&File::open(path)?) }?)))
    }

    /// Gives back the pages of `part`, if it lies in this mapping.
    #[cfg_attr(not(unix), expect(unused_variables))]
    fn release(&self, part: &[u8]) {
        #[cfg(unix)]
        if self.0.as_ptr_range().contains(&part.as_ptr()) {
            let offset = part.as_ptr().addr() - self.0.as_ptr().addr();
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: nothing writes the mapping, so a later read finds the same bytes in the file.
            let _ = unsafe { self.0.unchecked_advise_range(advice, offset, part.len()) };
        }
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// One tensor's bytes in a file. Dropping it, as when the tensor has been packed, gives back its
/// pages, which would otherwise count against the process for as long as any tensor maps the file.
pub(super) struct Region {
    pub(super) file: Mapping,
    pub(super) range: Range<usize>,
}

impl AsRef<[u8]> for Region {
    fn as_ref(&self) -> &[u8] {
        &self.file.0[self.range.clone()]
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if !self.range.is_empty() {
            self.file.release(self.as_ref());
        }
    }
}

/// The default is for a model that is given as bytes, and may use no file.
#[derive(Default)]
pub(super) struct Files {
    model: Option<Mapping>,
    /// Where external data may be, with links resolved. Its paths start from the first.
    folders: Vec<PathBuf>,
    /// The store of hashed files that the model is in.
    store: Option<PathBuf>,
    mapped: HashMap<PathBuf, Mapping>,
}

impl Files {
    pub(super) fn within(folder: &Path) -> Result<Self> {
        let resolved = folder.canonicalize().with_context(|| folder.display().to_string())?;
        Ok(Self { folders: vec![resolved], ..Self::default() })
    }

    pub(super) fn beside(path: &Path, model: Mapping) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let mut files = Self::within(path.parent().context("it is in no folder")?)?;
        let resolved = path.canonicalize()?;
        files.folders.extend(resolved.parent().map(Path::to_owned));
        files.store = store_of(&resolved).map(Path::to_owned);
        files.model = Some(model);
        Ok(files)
    }

    /// Says that this part of the model's own file is not needed again.
    pub(super) fn release(&self, part: &[u8]) {
        self.model.iter().for_each(|model| model.release(part));
    }

    pub(super) fn external(&mut self, location: &str) -> Result<Mapping> {
        let outside = "it must lie in the model's folder";
        let folder =
            self.folders.first().context("a model that is given as bytes has no folder")?;
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(Path::new(location).components().all(descends), outside);
        let path = folder.join(location).canonicalize()?;
        let is_in_store = self.store.is_some() && store_of(&path) == self.store.as_deref();
        ensure!(is_in_store || self.folders.iter().any(|folder| path.starts_with(folder)), outside);
        if let Some(mapping) = self.mapped.get(&path) {
            return Ok(mapping.clone());
        }
        let mapping = Mapping::open(&path)?;
        // Weights may begin like any other file by chance, but not with so long a text.
        ensure!(
            !mapping.as_ref().starts_with(b"version https://git-lfs"),
            "it is a Git LFS pointer; get the file itself with `git lfs pull`"
        );
        self.mapped.insert(path, mapping.clone());
        Ok(mapping)
    }
}

/// The `store` of a path such as `store/3f/3f09…`, whose name is a hash of 256 bits.
fn store_of(path: &Path) -> Option<&Path> {
    let name = path.file_name()?.to_str()?;
    let is_hash = name.len() == 64 && name.bytes().all(|digit| digit.is_ascii_hexdigit());
    path.parent().filter(|folder| is_hash && folder.ends_with(&name[..2]))?.parent()
}
