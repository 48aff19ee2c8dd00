//! What a run carries down to every operator and nested net.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use doppio_workspace::Workspace;
use smallvec::SmallVec;

use crate::wait::Witness;
use crate::watch::{Shift, Watch};
use crate::{CancelToken, Observer, Wait};

/// The workspace, cancellation token and observers of a run. Cloning it allocates nothing.
#[derive(Clone)]
pub struct RunContext {
    workspace: Workspace,
    cancel: CancelToken,
    observers: SmallVec<[Arc<dyn Observer>; 2]>,
    /// The plan that this is part of, and the step by which it knows this thread.
    plan: Option<(Arc<Watch>, Arc<str>)>,
}

impl RunContext {
    /// A run in `workspace` that nothing cancels or observes.
    pub fn new(workspace: &Workspace) -> Self {
        Self {
            workspace: workspace.clone(),
            cancel: CancelToken::never(),
            observers: SmallVec::new(),
            plan: None,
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
            plan: self.plan.clone(),
        }
    }

    pub(crate) fn watched(self, watch: &Arc<Watch>, step: &Arc<str>) -> Self {
        Self { plan: Some((Arc::clone(watch), Arc::clone(step))), ..self }
    }

    /// Tells the plan, if any, that it has one more thread until the result is dropped.
    pub(crate) fn working(&self) -> Option<Shift<'_>> {
        self.plan.as_ref().map(|(watch, _)| watch.shift(1))
    }

    /// Tells the plan, if any, that this thread only waits for others until the result is dropped.
    pub(crate) fn idling(&self) -> Option<Shift<'_>> {
        self.plan.as_ref().map(|(watch, _)| watch.shift(-1))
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

    /// How an operator must wait, to be cancelled with the run and seen by whatever watches it.
    #[inline]
    pub fn wait(&self) -> Wait<'_> {
        Wait::until_cancelled(&self.cancel).with_witness(self)
    }

    /// The observers, for an operator that reports a wait of its own.
    pub fn observers(&self) -> impl Iterator<Item = &dyn Observer> {
        self.observers.iter().map(|observer| &**observer)
    }

    /// Whether there is any observer.
    #[inline]
    pub(crate) fn is_observed(&self) -> bool {
        !self.observers.is_empty()
    }
}

impl Witness for RunContext {
    fn lingering(&self, reason: &str, since: Instant) {
        if let Some((watch, step)) = &self.plan {
            watch.block(step, reason, since);
        }
    }

    fn ended(&self, reason: &str, span: Range<Instant>, lingered: bool) {
        if lingered && let Some((watch, _)) = &self.plan {
            watch.unblock();
        }
        self.observers().for_each(|observer| observer.waited(reason, span.clone()));
    }
}

impl fmt::Debug for RunContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunContext").field("cancel", &self.cancel).finish_non_exhaustive()
    }
}
