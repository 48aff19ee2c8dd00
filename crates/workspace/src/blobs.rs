//! Finding, making and removing blobs by name.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use doppio_blob::BlobHandle;
use doppio_process::sync::RwLock;
use doppio_tensor::{Device, Tensor};

use crate::Workspace;
use crate::forwarding::Forward;

/// A workspace's names. No lock of it is held while another scope or a blob is locked.
#[derive(Default)]
pub(crate) struct Scope {
    pub(crate) local: RwLock<HashMap<String, BlobHandle>>,
    pub(crate) forwarded: RwLock<HashMap<String, Forward>>,
    pub(crate) parent: Option<Arc<Scope>>,
}

impl Scope {
    pub(crate) fn under(parent: Arc<Self>) -> Self {
        Self { parent: Some(parent), ..Self::default() }
    }

    pub(crate) fn find(&self, name: &str) -> Option<BlobHandle> {
        if let Some(blob) = self.local.read().get(name) {
            return Some(blob.clone());
        }
        match self.forward_of(name) {
            Some(forward) => forward.find(),
            None => self.parent.as_ref()?.find(name),
        }
    }

    pub(crate) fn forward_of(&self, name: &str) -> Option<Forward> {
        self.forwarded.read().get(name).cloned()
    }

    fn create(&self, name: &str) -> BlobHandle {
        self.find(name).unwrap_or_else(|| match self.forward_of(name) {
            // The other workspace removed its blob; the two still share the name.
            Some(forward) => forward.scope.create(&forward.name),
            None => self.create_local(name),
        })
    }

    fn create_local(&self, name: &str) -> BlobHandle {
        self.local.write().entry(name.to_owned()).or_default().clone()
    }

    fn collect_names(&self, names: &mut Vec<String>) {
        names.extend(self.local.read().keys().cloned());
        let forwarded = self.forwarded.read().clone();
        names.extend(
            forwarded.into_iter().filter_map(|(name, forward)| forward.find().map(|_| name)),
        );
        if let Some(parent) = &self.parent {
            parent.collect_names(names);
        }
    }
}

impl Workspace {
    /// The blob called `name`, made empty in this workspace if none is visible.
    pub fn create_blob(&self, name: &str) -> BlobHandle {
        self.0.scope.create(name)
    }

    /// This workspace's own blob called `name`, made if need be. It hides any other of that name.
    pub fn create_local_blob(&self, name: &str) -> BlobHandle {
        self.0.scope.create_local(name)
    }

    /// The blob called `name`, if one is visible.
    pub fn find_blob(&self, name: &str) -> Option<BlobHandle> {
        self.0.scope.find(name)
    }

    /// The blob called `name`, or an error.
    pub fn blob(&self, name: &str) -> Result<BlobHandle> {
        self.find_blob(name)
            .with_context(|| format!("blob `{name}` does not exist in the workspace"))
    }

    /// Whether a blob called `name` is visible.
    pub fn has_blob(&self, name: &str) -> bool {
        self.find_blob(name).is_some()
    }

    /// Renames one of this workspace's own blobs, and returns it.
    ///
    /// # Errors
    /// If `from` is not its own, or `to` is already visible.
    pub fn rename_blob(&self, from: &str, to: &str) -> Result<BlobHandle> {
        let inherited = self.has_blob(to);
        let mut local = self.0.scope.local.write();
        ensure!(
            !inherited && !local.contains_key(to),
            "cannot rename blob `{from}`: `{to}` already exists"
        );
        let Some(blob) = local.remove(from) else {
            bail!(
                "cannot rename blob `{from}`: this workspace has no blob of its own by that name"
            );
        };
        local.insert(to.to_owned(), blob.clone());
        Ok(blob)
    }

    /// Removes one of this workspace's own blobs, and says whether there was one.
    ///
    /// Nets that were created with the blob go on using it.
    pub fn remove_blob(&self, name: &str) -> bool {
        let removed = self.0.scope.local.write().remove(name);
        removed.is_some()
    }

    /// The names of this workspace's own blobs, sorted.
    pub fn local_blob_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.0.scope.local.read().keys().cloned().collect();
        names.sort_unstable();
        names
    }

    /// The names of all visible blobs, sorted.
    pub fn blob_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        self.0.scope.collect_names(&mut names);
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Stores a tensor in the blob called `name`, making the blob if need be.
    pub fn feed(&self, name: &str, tensor: Tensor) {
        self.create_blob(name).write().set(tensor);
    }

    /// A copy, on the CPU, of the tensor in the blob called `name`.
    ///
    /// # Errors
    /// If there is no such blob, or it holds no tensor.
    pub fn fetch(&self, name: &str) -> Result<Tensor> {
        let blob = self.blob(name)?;
        let copy = blob.read().tensor().and_then(|tensor| tensor.to_device(Device::Cpu));
        copy.with_context(|| format!("blob `{name}`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_shares_hides_and_outlives_its_parents_blobs() {
        let parent = Workspace::new();
        let shared = parent.create_blob("a");
        let child = parent.child();
        assert_eq!(child.create_blob("a"), shared);
        assert!(!child.remove_blob("a"));
        assert_ne!(child.create_local_blob("a"), shared);
        assert_eq!(child.blob_names(), ["a"]);
        drop(parent);
        assert!(child.remove_blob("a"));
        assert_eq!(child.blob("a").unwrap(), shared);
    }

    #[test]
    fn only_own_blobs_are_renamed_and_only_to_free_names() {
        let parent = Workspace::new();
        parent.create_blob("inherited");
        let child = parent.child();
        let own = child.create_blob("own");
        assert!(child.rename_blob("inherited", "free").is_err());
        assert!(child.rename_blob("own", "inherited").is_err());
        assert_eq!(child.rename_blob("own", "free").unwrap(), own);
        assert_eq!(child.local_blob_names(), ["free"]);
    }
}
