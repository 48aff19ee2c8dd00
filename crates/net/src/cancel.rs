//! Stopping a run from outside.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The cause of an error that only reports a cancellation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cancelled")]
#[non_exhaustive]
pub struct Cancelled;

/// Asks a run to stop. Clones share one state. The default can never be cancelled.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Option<Arc<AtomicBool>>);

impl CancelToken {
    /// A token that is not yet cancelled.
    pub fn new() -> Self {
        Self(Some(Arc::default()))
    }

    /// Cancels it for good.
    pub fn cancel(&self) {
        if let Some(flag) = &self.0 {
            flag.store(true, Ordering::Release);
        }
    }

    /// Fails once it is cancelled.
    #[inline]
    pub fn check(&self) -> Result<(), Cancelled> {
        if self.0.as_ref().is_some_and(|flag| flag.load(Ordering::Acquire)) {
            Err(Cancelled)
        } else {
            Ok(())
        }
    }
}
