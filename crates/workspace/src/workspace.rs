//! The workspace's identity, settings and lifetime.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use doppio_process::sync::{Mutex, RwLock};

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
    pub(crate) root_folder: PathBuf,
    pub(crate) confined: AtomicBool,
    prints_sizes_on_drop: AtomicBool,
    last_failed_operator: Mutex<Option<usize>>,
    thread_pool: ThreadPool,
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
    #[must_use]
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
            thread_pool: ThreadPool::default(),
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

    /// The position in its net of the operator that failed last.
    pub fn last_failed_operator(&self) -> Option<usize> {
        *self.0.last_failed_operator.lock()
    }

    /// Records a failure for [`last_failed_operator`](Self::last_failed_operator).
    #[doc(hidden)]
    pub fn set_last_failed_operator(&self, position: usize) {
        *self.0.last_failed_operator.lock() = Some(position);
    }

    /// The pool on which nets run operators side by side. It starts no thread until it is used.
    pub fn thread_pool(&self) -> &ThreadPool {
        &self.0.thread_pool
    }

    /// Whether to print [`blob_sizes`](Self::blob_sizes) to standard error when the last clone is
    /// dropped.
    pub fn set_prints_sizes_on_drop(&self, print: bool) {
        self.0.prints_sizes_on_drop.store(print, Ordering::Relaxed);
    }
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
            .field("blobs", &self.local_blob_names())
            .field("nets", &self.net_names())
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
    use std::path::Path;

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
}
