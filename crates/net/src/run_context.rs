//! What a run carries down to every operator and nested net.

use std::fmt;
use std::sync::Arc;

use doppio_workspace::Workspace;
use smallvec::SmallVec;

use crate::{CancelToken, Observer};

/// The workspace, cancellation token and observers of a run. Cloning it allocates nothing.
#[derive(Clone)]
pub struct RunContext {
    workspace: Workspace,
    cancel: CancelToken,
    observers: SmallVec<[Arc<dyn Observer>; 2]>,
}

impl RunContext {
    /// A run in `workspace` that nothing cancels or observes.
    pub fn new(workspace: &Workspace) -> Self {
        Self {
            workspace: workspace.clone(),
            cancel: CancelToken::default(),
            observers: SmallVec::new(),
        }
    }

    /// Stops the run, between operators and in every wait, once `cancel` is cancelled.
    #[must_use]
    pub fn with_cancel_token(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }

    /// Adds an observer.
    #[must_use]
    pub fn with_observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.observers.push(observer);
        self
    }

    /// The same run, continued in another workspace.
    #[must_use]
    pub fn in_workspace(&self, workspace: &Workspace) -> Self {
        Self {
            workspace: workspace.clone(),
            cancel: self.cancel.clone(),
            observers: self.observers.clone(),
        }
    }

    /// The workspace that the running net was created in.
    #[inline]
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// The token that every wait must watch.
    #[inline]
    pub fn cancel_token(&self) -> &CancelToken {
        &self.cancel
    }

    /// The observers.
    pub fn observers(&self) -> impl Iterator<Item = &dyn Observer> {
        self.observers.iter().map(|observer| &**observer)
    }

    /// Whether there is any observer.
    #[inline]
    pub fn is_observed(&self) -> bool {
        !self.observers.is_empty()
    }
}

impl fmt::Debug for RunContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunContext").field("cancel", &self.cancel).finish_non_exhaustive()
    }
}
