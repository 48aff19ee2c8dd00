//! Waits that can always be ended: by what they wait for, by a timeout or by cancellation.

mod cancel;
mod signal;
mod sleepers;

use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

pub use cancel::{CancelOnDrop, CancelToken, Cancelled};
pub use signal::Signal;

/// The cause of an error that reports a wait's timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out after {0:?}")]
pub struct TimedOut(Duration);

impl TimedOut {
    #[doc(hidden)]
    pub fn after(timeout: Duration) -> Self {
        Self(timeout)
    }
}

/// What may end a wait, or a predictor's run, early. An operator gets one from `RunContext::wait`.
#[derive(Clone, Copy)]
#[must_use]
pub struct Wait<'a> {
    cancel: &'a CancelToken,
    timeout: Option<Duration>,
    witness: Option<&'a dyn Witness>,
}

impl<'a> Wait<'a> {
    /// Waits for as long as it takes.
    pub const fn forever() -> Self {
        static NEVER: CancelToken = CancelToken::never();
        Self::until_cancelled(&NEVER)
    }

    /// Fails with [`TimedOut`] after `timeout`, which may be zero.
    pub const fn at_most(timeout: Duration) -> Self {
        Self::forever().with_timeout(Some(timeout))
    }

    /// Fails with [`Cancelled`] once `cancel` is cancelled.
    pub const fn until_cancelled(cancel: &'a CancelToken) -> Self {
        Self { cancel, timeout: None, witness: None }
    }

    /// Sets or clears the timeout.
    pub const fn with_timeout(self, timeout: Option<Duration>) -> Self {
        Self { timeout, ..self }
    }

    #[doc(hidden)]
    pub fn into_parts(self) -> (&'a CancelToken, Option<Duration>) {
        (self.cancel, self.timeout)
    }

    pub(crate) fn with_witness(self, witness: &'a dyn Witness) -> Self {
        Self { witness: Some(witness), ..self }
    }
}

impl fmt::Debug for Wait<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wait").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// Is told about waits, on the thread that waits.
pub(crate) trait Witness: Sync {
    /// The wait has no timeout, and is turning out to be long.
    fn lingering(&self, reason: &str, since: Instant);

    /// The wait is over, one way or another.
    fn ended(&self, reason: &str, span: Range<Instant>, lingered: bool);
}
