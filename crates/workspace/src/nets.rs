//! Nets by name. To this crate a net is any value; `doppio-net` creates and runs them.

use std::any::Any;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::{Result, bail};

use crate::Workspace;

impl Workspace {
    /// Removes the net called `name`, and says whether there was one. A run in progress finishes.
    pub fn remove_net(&self, name: &str) -> bool {
        let removed = self.0.nets.write().remove(name);
        removed.is_some()
    }

    /// The names of the nets, sorted.
    pub fn net_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.0.nets.read().keys().cloned().collect();
        names.sort_unstable();
        names
    }
}

/// For `doppio-net`.
#[doc(hidden)]
impl Workspace {
    /// Stores a net under a name that is not yet taken.
    pub fn insert_any_net(&self, name: &str, net: Arc<dyn Any + Send + Sync>) -> Result<()> {
        match self.0.nets.write().entry(name.to_owned()) {
            Entry::Vacant(entry) => entry.insert(net),
            Entry::Occupied(_) => bail!("net `{name}` already exists; ask to overwrite it"),
        };
        Ok(())
    }

    /// The net called `name`, if there is one and it is an `N`.
    pub fn find_any_net<N: Any + Send + Sync>(&self, name: &str) -> Option<Arc<N>> {
        Arc::clone(self.0.nets.read().get(name)?).downcast().ok()
    }
}
