//! Stopping a run from outside.
//!
//! Tokens form a tree in which each points only to its parent, and a token is cancelled if it or
//! any ancestor is. Every thread that sleeps under the tree is listed at its root, where a
//! cancellation wakes it. A cause that cannot call `cancel`, such as a signal, is polled instead by
//! the thread that made the token.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::sleepers::Sleepers;
use crate::sync::AtomicBool;

/// How often a [polling](CancelToken::polling) token asks.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The cause of an error that only reports a cancellation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cancelled")]
#[non_exhaustive]
pub struct Cancelled;

/// Asks a run to stop, and ends its waits.
///
/// Clones share one state.
#[derive(Clone)]
pub struct CancelToken(Option<Arc<State>>);

/// Cancels a token when it is dropped, as a request's handler is when its client goes away.
#[derive(Debug)]
#[must_use = "dropping it cancels the token"]
pub struct CancelOnDrop(CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

struct State {
    cancelled: AtomicBool,
    parent: CancelToken,
    poller: Option<Poller>,
    /// Only the first ancestor's is used, so a token needs no list of its children. Cancelling may
    /// then wake a cousin, which goes back to sleep.
    sleepers: Sleepers,
}

struct Poller {
    thread: ThreadId,
    start: Instant,
    /// When it last asked, in microseconds from `start`. Only `thread` uses it.
    asked_at: AtomicU64,
    should_cancel: Box<dyn Fn() -> bool + Send + Sync>,
}

impl CancelToken {
    /// A token that is not yet cancelled.
    pub fn new() -> Self {
        Self::never().child()
    }

    /// A token that ignores [`cancel`](Self::cancel), and so needs no memory.
    pub const fn never() -> Self {
        Self(None)
    }

    /// A token that cancels itself once `should_cancel` says so.
    ///
    /// Only the thread that makes the token asks, every 20 ms, while it runs nets and plans or
    /// waits with this token. That suits causes that cannot call [`cancel`](Self::cancel), such as
    /// a signal.
    pub fn polling(should_cancel: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self::never().polling_child(should_cancel)
    }

    /// A token that is cancelled with this one, and can also be cancelled alone.
    #[must_use]
    pub fn child(&self) -> Self {
        self.child_with(None)
    }

    #[doc(hidden)]
    pub fn polling_child(&self, should_cancel: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.child_with(Some(Poller {
            thread: this_thread(),
            start: Instant::now(),
            asked_at: AtomicU64::new(0),
            should_cancel: Box::new(should_cancel),
        }))
    }

    fn child_with(&self, poller: Option<Poller>) -> Self {
        Self(Some(Arc::new(State {
            cancelled: AtomicBool::default(),
            parent: self.clone(),
            poller,
            sleepers: Sleepers::default(),
        })))
    }

    /// Cancels it for good.
    pub fn cancel(&self) {
        if let Some(state) = &self.0 {
            self.cancel_ancestor(state);
        }
    }

    /// A guard that cancels this token when it is dropped.
    pub fn cancel_on_drop(&self) -> CancelOnDrop {
        CancelOnDrop(self.clone())
    }

    /// Whether anything could cancel it.
    #[doc(hidden)]
    pub fn can_cancel(&self) -> bool {
        self.0.is_some()
    }

    fn cancel_ancestor(&self, ancestor: &State) {
        ancestor.cancelled.store(true, SeqCst);
        if let Some(sleepers) = self.sleepers() {
            sleepers.wake(usize::MAX);
        }
    }

    /// Whether it is cancelled. Unlike [`check`](Self::check), this never polls.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.lineage().any(|state| state.cancelled.load(SeqCst))
    }

    /// Fails once it is cancelled.
    #[inline]
    pub fn check(&self) -> Result<(), Cancelled> {
        self.check_flags()?;
        if self.is_polled_here() { self.poll() } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn check_flags(&self) -> Result<(), Cancelled> {
        if self.is_cancelled() { Err(Cancelled) } else { Ok(()) }
    }

    /// Whether [`check`](Self::check) would now ask a poller, which may take long.
    #[inline]
    pub(crate) fn is_poll_due(&self) -> bool {
        self.pollers().any(|(_, poller)| poller.is_due(Instant::now()))
    }

    fn poll(&self) -> Result<(), Cancelled> {
        let now = Instant::now();
        for (state, poller) in self.pollers() {
            if poller.take_turn(now) && (poller.should_cancel)() {
                self.cancel_ancestor(state);
                return Err(Cancelled);
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn is_polled_here(&self) -> bool {
        self.pollers().next().is_some()
    }

    pub(super) fn sleepers(&self) -> Option<&Sleepers> {
        self.lineage().last().map(|first| &first.sleepers)
    }

    #[inline]
    fn pollers(&self) -> impl Iterator<Item = (&State, &Poller)> {
        self.lineage()
            .filter_map(|state| Some((state, state.poller.as_ref()?)))
            .filter(|(_, poller)| poller.thread == this_thread())
    }

    #[inline]
    fn lineage(&self) -> impl Iterator<Item = &State> {
        std::iter::successors(self.0.as_deref(), |state| state.parent.0.as_deref())
    }
}

impl Default for CancelToken {
    fn default() -> Self {
        Self::new()
    }
}

impl Poller {
    fn is_due(&self, now: Instant) -> bool {
        now >= self.start + Duration::from_micros(self.asked_at.load(Relaxed)) + POLL_INTERVAL
    }

    fn take_turn(&self, now: Instant) -> bool {
        let is_due = self.is_due(now);
        if is_due {
            self.asked_at.store((now - self.start).as_micros() as u64, Relaxed);
        }
        is_due
    }
}

#[inline]
fn this_thread() -> ThreadId {
    thread_local!(static ID: ThreadId = std::thread::current().id());
    ID.with(|id| *id)
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("cancelled", &self.is_cancelled()).finish()
    }
}
