//! Names that stand for blobs of another workspace.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;

use crate::Workspace;
use crate::blobs::Scope;

/// Resolved at each lookup, so it follows the other workspace when that replaces the blob.
#[derive(Clone)]
pub(crate) struct Forward {
    pub(crate) scope: Arc<Scope>,
    pub(crate) name: String,
}

impl Forward {
    pub(crate) fn find(&self) -> Option<BlobHandle> {
        self.scope.find(&self.name)
    }
}

impl Workspace {
    /// A workspace that sees only the listed blobs of this one. Each pair is (name in the child,
    /// name here).
    pub fn child_forwarding(&self, names: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Self> {
        let child = self.with_same_files(Scope::default());
        child.forward_blobs(self, names)?;
        Ok(child)
    }

    /// Makes names here stand for blobs of `source`. Each pair is (name here, name in `source`).
    ///
    /// Repeating a forward is allowed.
    ///
    /// # Errors
    /// If `source` lacks a blob or itself sees this workspace, or a name would be redefined.
    /// Nothing is then forwarded.
    pub fn forward_blobs(
        &self,
        source: &Self,
        names: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<()> {
        self.forward(source, &as_strs(names), false)
    }

    /// Like [`forward_blobs`](Self::forward_blobs), but skips names that own or inherited blobs have.
    pub fn forward_undefined_blobs(
        &self,
        source: &Self,
        names: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<()> {
        self.forward(source, &as_strs(names), true)
    }

    fn forward(&self, source: &Self, names: &[(&str, &str)], skip_defined: bool) -> Result<()> {
        let here = &self.0.scope;
        let there = &source.0.scope;
        ensure!(
            !reaches(there, here),
            "cannot forward blobs from a workspace that itself sees this one"
        );
        let mut added = HashMap::<String, Forward>::new();
        for &(name, source_name) in names {
            source.blob(source_name).with_context(|| format!("cannot forward blob `{name}`"))?;
            if let Some(old) = here.forward_of(name).or_else(|| added.get(name).cloned()) {
                ensure!(
                    Arc::ptr_eq(&old.scope, there) && old.name == source_name,
                    "blob `{name}` is already forwarded, from another blob"
                );
            } else if self.has_blob(name) {
                ensure!(skip_defined, "cannot forward blob `{name}`: it is already defined");
            } else {
                added.insert(
                    name.to_owned(),
                    Forward { scope: Arc::clone(there), name: source_name.to_owned() },
                );
            }
        }
        here.forwarded.write().extend(added);
        Ok(())
    }

    /// Replaces forwarded tensors with copies of this workspace's own. Other names are ignored.
    pub fn copy_forwarded_tensors(&self, names: &[impl AsRef<str>]) -> Result<()> {
        for name in names.iter().map(AsRef::as_ref) {
            let Some(forward) = self.0.scope.forward_of(name) else { continue };
            let context = || format!("cannot copy forwarded blob `{name}`");
            let source = forward.find().context("its source was removed").with_context(context)?;
            let copy = source.read().tensor().and_then(|tensor| tensor.to_device(tensor.device()));
            self.create_local_blob(name).write().set(copy.with_context(context)?);
            self.0.scope.forwarded.write().remove(name);
        }
        Ok(())
    }
}

fn as_strs(names: &[(impl AsRef<str>, impl AsRef<str>)]) -> Vec<(&str, &str)> {
    names.iter().map(|(here, there)| (here.as_ref(), there.as_ref())).collect()
}

/// Whether a lookup in `from` can arrive at `to`. A cycle would leak, and could loop for ever.
fn reaches(from: &Arc<Scope>, to: &Arc<Scope>) -> bool {
    let mut pending = vec![Arc::clone(from)];
    let mut seen = HashSet::new();
    while let Some(scope) = pending.pop() {
        if seen.insert(Arc::as_ptr(&scope)) {
            pending.extend(scope.parent.clone());
            pending
                .extend(scope.forwarded.read().values().map(|forward| Arc::clone(&forward.scope)));
        }
    }
    seen.contains(&Arc::as_ptr(to))
}

#[cfg(test)]
mod tests {
    use doppio_tensor::Tensor;

    use super::*;

    fn parent_and_child() -> (Workspace, Workspace) {
        let parent = Workspace::new();
        parent.feed("a", Tensor::scalar(1));
        parent.feed("b", Tensor::scalar(2));
        let child = parent.child_forwarding(&[("inner", "a")]).unwrap();
        (parent, child)
    }

    #[test]
    fn a_forward_follows_its_source() {
        let (parent, child) = parent_and_child();
        assert_eq!(child.blob_names(), ["inner"]);
        parent.remove_blob("a");
        assert!(child.blob_names().is_empty());
        parent.feed("a", Tensor::scalar(3));
        assert_eq!(child.fetch("inner").unwrap(), Tensor::scalar(3));
    }

    #[test]
    fn names_may_be_repeated_or_skipped_but_not_redefined() {
        let (parent, child) = parent_and_child();
        let own = child.create_blob("own");
        child.forward_blobs(&parent, &[("inner", "a")]).unwrap();
        child.forward_undefined_blobs(&parent, &[("own", "b")]).unwrap();
        assert_eq!(child.blob("own").unwrap(), own);
        assert!(child.forward_undefined_blobs(&parent, &[("inner", "b")]).is_err());
        assert!(child.forward_blobs(&parent, &[("new", "b"), ("own", "b")]).is_err());
        assert!(child.forward_blobs(&parent, &[("new", "missing")]).is_err());
        assert!(child.forward_blobs(&parent, &[("new", "a"), ("new", "b")]).is_err());
        assert!(parent.forward_blobs(&child, &[("cycle", "own")]).is_err());
        assert!(!child.has_blob("new"));
    }

    #[test]
    fn a_copied_tensor_no_longer_writes_through() {
        let (parent, child) = parent_and_child();
        child.copy_forwarded_tensors(&["inner", "unknown"]).unwrap();
        assert_eq!(child.fetch("inner").unwrap(), Tensor::scalar(1));
        child.feed("inner", Tensor::scalar(9));
        assert_eq!(parent.fetch("a").unwrap(), Tensor::scalar(1));
    }
}
