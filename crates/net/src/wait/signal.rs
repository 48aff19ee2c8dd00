//! Blocking until another thread makes something possible.
//!
//! A waiter first retries for a few microseconds. Then it joins the signal's list of sleepers and
//! that of its cancellation token, tries once more, and parks. A notification cannot be missed,
//! because it either precedes that last attempt or finds the waiter in the list. A waiter that
//! takes a notification and then leaves without acting on it passes it on.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::cancel::POLL_INTERVAL;
use super::sleepers::Sleepers;
use super::{TimedOut, Wait};
use crate::sync::{retry_briefly, thread};

/// Waits shorter than this are routine, and cost a plan's stall detector nothing.
const LONG_WAIT: Duration = Duration::from_millis(50);

/// Like a condition variable, but its waits can be cancelled and are seen by observers.
///
/// What waiters look at must be behind a lock or in `SeqCst` atomics. Change it, then notify.
#[derive(Debug, Default)]
pub struct Signal(Sleepers);

impl Signal {
    /// Lets one waiter try again. Without waiters this is one load.
    #[inline]
    pub fn notify_one(&self) {
        self.0.wake(1);
    }

    /// Lets every waiter try again.
    #[inline]
    pub fn notify_all(&self) {
        self.0.wake(usize::MAX);
    }

    /// Repeats `attempt`, after each notification, until it gives a value.
    ///
    /// `reason` says what is waited for, as in ``dequeue from `q` ``.
    ///
    /// # Errors
    /// The cause is [`Cancelled`](super::Cancelled) or [`TimedOut`].
    pub fn wait_for<T>(
        &self,
        wait: Wait,
        reason: &str,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        if let Some(value) = attempt() {
            return Ok(value);
        }
        let mut waiter = Waiter { wait, reason, start: Instant::now(), lingered: false };
        let may_block = wait.timeout != Some(Duration::ZERO);
        match may_block.then(|| retry_briefly(&mut attempt)).flatten() {
            Some(value) => Ok(value),
            None => self.sleep_for(&mut waiter, attempt).with_context(|| reason.to_owned()),
        }
    }

    #[cold]
    fn sleep_for<T>(
        &self,
        waiter: &mut Waiter,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let cancel = waiter.wait.cancel;
        let mut notified = false;
        loop {
            // A notification that this thread took and will not act on belongs to another.
            let nap = waiter.next_nap().inspect_err(|_| self.0.wake(notified.into()))?;
            self.0.join();
            cancel.sleepers().inspect(|sleepers| sleepers.join());
            let outcome = attempt();
            if outcome.is_none() && !cancel.is_cancelled() {
                nap.map_or_else(thread::park, thread::park_timeout);
            }
            cancel.sleepers().map(Sleepers::leave);
            notified = self.0.leave();
            if let Some(value) = outcome {
                self.0.wake(notified.into());
                return Ok(value);
            }
        }
    }
}

struct Waiter<'a> {
    wait: Wait<'a>,
    reason: &'a str,
    start: Instant,
    lingered: bool,
}

impl Waiter<'_> {
    /// How long it may sleep before it has something to do, or else why it must stop waiting.
    fn next_nap(&mut self) -> Result<Option<Duration>> {
        let Wait { cancel, timeout, witness } = self.wait;
        cancel.check()?;
        let elapsed = self.start.elapsed();
        let time_left = |limit: Duration| limit.checked_sub(elapsed).filter(|left| !left.is_zero());
        let nap = match (timeout, witness) {
            (Some(timeout), _) => Some(time_left(timeout).ok_or(TimedOut(timeout))?),
            (None, Some(witness)) if !self.lingered => time_left(LONG_WAIT).or_else(|| {
                witness.lingering(self.reason, self.start);
                self.lingered = true;
                None
            }),
            (None, _) => None,
        };
        Ok(nap.into_iter().chain(cancel.is_polled_here().then_some(POLL_INTERVAL)).min())
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some(witness) = self.wait.witness {
            witness.ended(self.reason, self.start..Instant::now(), self.lingered);
        }
    }
}
