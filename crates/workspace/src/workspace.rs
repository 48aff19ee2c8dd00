//! The workspace's identity, settings and lifetime.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Result, ensure};
use parking_lot::{Mutex, RwLock};

use crate::blobs::Scope;
use crate::{BlobSizes, ThreadPool};

static LIVE: Mutex<BTreeMap<u64, Weak<Shared>>> = Mutex::new(BTreeMap::new());

/// Holds named blobs and nets. Clones refer to the same workspace, from any thread.
///
/// A name is looked up among its own blobs, then among those forwarded to it, then in its parent.
#[derive(Clone)]
pub struct Workspace(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    id: u64,
    root_folder: PathBuf,
    confined: AtomicBool,
    prints_sizes_on_drop: AtomicBool,
    last_failed_operator: Mutex<Option<usize>>,
    thread_pool: OnceLock<ThreadPool>,
    /// Apart from the rest, because children keep blobs alive but not nets: a net may own a child
    /// of the workspace that owns it.
    pub(crate) scope: Arc<Scope>,
    pub(crate) nets: RwLock<HashMap<String, Arc<dyn Any + Send + Sync>>>,
}

impl Workspace {
    /// An empty workspace whose root folder is the current one.
    pub fn new() -> Self {
        Self::with_root_folder(".")
    }

    /// An empty workspace whose operators read and write files under `root_folder`.
    pub fn with_root_folder(root_folder: impl Into<PathBuf>) -> Self {
        Self::build(root_folder.into(), false, Scope::default())
    }

    /// A workspace that sees all of this one's blobs, and keeps them alive.
    pub fn child(&self) -> Self {
        self.with_same_files(Scope::under(Arc::clone(&self.0.scope)))
    }

    pub(crate) fn with_same_files(&self, scope: Scope) -> Self {
        Self::build(self.0.root_folder.clone(), self.confines_files(), scope)
    }

    fn build(root_folder: PathBuf, confined: bool, scope: Scope) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let shared = Arc::new(Shared {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            root_folder,
            confined: confined.into(),
            prints_sizes_on_drop: false.into(),
            last_failed_operator: Mutex::default(),
            thread_pool: OnceLock::new(),
            scope: Arc::new(scope),
            nets: RwLock::default(),
        });
        LIVE.lock().insert(shared.id, Arc::downgrade(&shared));
        Self(shared)
    }

    /// Calls `visit` on every workspace that exists, oldest first.
    pub fn for_each(visit: impl FnMut(&Self)) {
        // Collected first, so that `visit` may make and drop workspaces.
        let live: Vec<_> = LIVE.lock().values().filter_map(Weak::upgrade).map(Self).collect();
        live.iter().for_each(visit);
    }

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

    /// The position in its net of the operator that failed last.
    pub fn last_failed_operator(&self) -> Option<usize> {
        *self.0.last_failed_operator.lock()
    }

    /// Records a failure for [`last_failed_operator`](Self::last_failed_operator).
    pub fn set_last_failed_operator(&self, position: usize) {
        *self.0.last_failed_operator.lock() = Some(position);
    }

    /// The pool on which nets run operators side by side. It is made on first use.
    pub fn thread_pool(&self) -> &ThreadPool {
        self.0.thread_pool.get_or_init(ThreadPool::default)
    }

    /// Whether to print [`blob_sizes`](Self::blob_sizes) to standard error when dropped.
    pub fn set_prints_sizes_on_drop(&self, print: bool) {
        self.0.prints_sizes_on_drop.store(print, Ordering::Relaxed);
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

impl Default for Workspace {
    fn default() -> Self {
        Self::new()
    }
}

impl PartialEq for Workspace {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl Eq for Workspace {}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace")
            .field("blobs", &self.local_blobs())
            .field("nets", &self.nets())
            .finish()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        LIVE.lock().remove(&self.id);
        if *self.prints_sizes_on_drop.get_mut() {
            eprintln!("{}", BlobSizes::of(&self.scope));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_live_workspaces_are_visited() {
        let visits = |folder: &str| {
            let mut count = 0;
            Workspace::for_each(|workspace| {
                count += usize::from(workspace.root_folder() == Path::new(folder))
            });
            count
        };
        let workspace = Workspace::with_root_folder("visited");
        assert_eq!(visits("visited"), 1);
        drop(workspace);
        assert_eq!(visits("visited"), 0);
    }

    #[test]
    #[cfg(unix)]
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
