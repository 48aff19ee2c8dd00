//! Handing one result to one caller, who may block for it or await it.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use anyhow::{Result, anyhow};
use doppio_net::{Signal, Wait};
use doppio_process::Origin;
use doppio_process::sync::Mutex;
use doppio_tensor::Tensor;

/// The outputs of a request, to [`wait`](Self::wait) for or to `await` in any runtime.
///
/// Dropping it withdraws the request. A batch stops once all of its requests are withdrawn.
#[must_use = "dropping it withdraws the request"]
pub struct Reply(Arc<Mailbox>);

#[derive(Default)]
struct Mailbox {
    state: Mutex<State>,
    has_arrived: Signal,
    origin: Origin,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<Vec<Tensor>>>,
    waker: Option<Waker>,
}

impl Reply {
    /// Blocks until the outputs are there.
    ///
    /// # Errors
    /// Those of this request in [`Predictor::run_within`](doppio_predictor::Predictor::run_within).
    pub fn wait(self, wait: Wait) -> Result<Vec<Tensor>> {
        let Mailbox { state, has_arrived, origin } = &*self.0;
        origin.check("this reply")?;
        has_arrived.wait_for(wait, "wait for a batch", || state.lock().outcome.take())?
    }
}

impl Future for Reply {
    type Output = Result<Vec<Tensor>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.origin.check("this reply")?;
        let mut state = self.0.state.lock();
        state.waker = Some(cx.waker().clone());
        state.outcome.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

/// The dispatcher's end. If it is dropped unused, the caller gets an error and does not hang.
pub(crate) struct ReplyTo(Weak<Mailbox>);

impl ReplyTo {
    pub(crate) fn new() -> (Self, Reply) {
        let mailbox = Arc::default();
        (Self(Arc::downgrade(&mailbox)), Reply(mailbox))
    }

    /// Whether the caller still waits.
    pub(crate) fn is_awaited(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Tells the same, and may outlive this.
    pub(crate) fn watcher(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let mailbox = Weak::clone(&self.0);
        move || mailbox.strong_count() > 0
    }

    pub(crate) fn send(&mut self, outcome: Result<Vec<Tensor>>) {
        let Some(mailbox) = std::mem::take(&mut self.0).upgrade() else { return };
        let mut state = mailbox.state.lock();
        state.outcome = Some(outcome);
        let waker = state.waker.take();
        drop(state);
        mailbox.has_arrived.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Drop for ReplyTo {
    fn drop(&mut self) {
        if self.is_awaited() {
            self.send(Err(anyhow!("the batcher has stopped")));
        }
    }
}
