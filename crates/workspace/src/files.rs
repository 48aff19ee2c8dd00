//! Which files a workspace's operators may use.

use std::path::{Component, Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};

use crate::Workspace;

impl Workspace {
    /// The folder that operators' relative paths start from.
    pub fn root_folder(&self) -> &Path {
        &self.0.root_folder
    }

    /// Whether operators may use only files under the root folder. Children inherit this.
    pub fn confines_files(&self) -> bool {
        self.0.confined.load(Ordering::Relaxed)
    }

    /// Changes [`confines_files`](Self::confines_files), which is off at first.
    pub fn set_confines_files(&self, confined: bool) {
        self.0.confined.store(confined, Ordering::Relaxed);
    }

    /// Where an operator finds the file that its definition calls `path`.
    ///
    /// # Errors
    /// If files are confined and the path leads out of the root folder, by a link or otherwise.
    pub fn resolve_path(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let resolved = self.root_folder().join(&path);
        ensure!(
            !self.confines_files() || is_inside(&resolved, self.root_folder()),
            "`{}` is outside the root folder `{}`, to which this model is confined",
            path.as_ref().display(),
            self.root_folder().display()
        );
        Ok(resolved)
    }
}

/// Follows links as far as the path exists; the rest, yet to be made, must not climb back out.
fn is_inside(path: &Path, root: &Path) -> bool {
    let (Ok(path), Ok(root)) = (std::path::absolute(path), root.canonicalize()) else {
        return false;
    };
    let Some(existing) = path.ancestors().find(|part| part.symlink_metadata().is_ok()) else {
        return false;
    };
    let mut rest = path.components().skip(existing.components().count());
    existing.canonicalize().is_ok_and(|real| real.starts_with(root))
        && rest.all(|part| part != Component::ParentDir)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_confined_workspace_and_its_children_refuse_paths_that_leave_the_root() {
        let root = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("..", root.path().join("up")).unwrap();
        std::os::unix::fs::symlink("../missing", root.path().join("dangling")).unwrap();
        let workspace = Workspace::with_root_folder(root.path());
        assert!(workspace.resolve_path("../x").is_ok());
        workspace.set_confines_files(true);
        assert_eq!(workspace.resolve_path("new/x").unwrap(), root.path().join("new/x"));
        for path in ["../x", "/x", "up/x", "dangling", "new/../../x"] {
            assert!(workspace.child().resolve_path(path).is_err(), "{path}");
        }
    }
}
