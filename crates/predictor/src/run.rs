//! One run, within its limits of threads, memory and time.
//!
//! A deadline becomes a child of the caller's cancellation token, so it ends whatever a cancellation
//! ends: the steps of a plan or net, loops and waits. A pure model also stops inside an operator,
//! whose kernels then unwind to the step that called them.

use std::panic::resume_unwind;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use doppio_net::__private::catching_panics;
use doppio_net::{Cancelled, RunContext, TimedOut};
use doppio_process::allow_fork;
use doppio_tensor::__private::with_budget;
use doppio_threads::{interruptible, side_by_side};

use crate::engine::Instance;
use crate::{InvalidInput, Predictor};

/// Bare WebAssembly has none.
pub(crate) const HAS_CLOCK: bool = !cfg!(target_os = "unknown");

impl Predictor {
    /// Runs on the inputs that were fed, with the context that `configure` completes.
    pub(crate) fn run_instance(
        &self,
        instance: &mut dyn Instance,
        timeout: Option<Duration>,
        configure: impl FnOnce(RunContext) -> RunContext,
    ) -> Result<()> {
        let run = || {
            let cx = configure(instance.prepare()?);
            side_by_side(|| match timeout {
                Some(timeout) => self.run_with_timeout(instance, cx, timeout),
                None => self.run_within_limits(instance, &cx, None),
            })
        };
        match &self.pool {
            Some(pool) => pool.install(run),
            None => run(),
        }
    }

    fn run_with_timeout(
        &self,
        instance: &mut dyn Instance,
        cx: RunContext,
        timeout: Duration,
    ) -> Result<()> {
        ensure!(HAS_CLOCK, "this target has no clock, so a run cannot have a timeout");
        ensure!(!timeout.is_zero(), TimedOut::after(timeout));
        let deadline = Instant::now().checked_add(timeout);
        let callers = cx.cancel_token().clone();
        let cx = cx.with_cancel_token(callers.polling_child(move || has_passed(deadline)));
        self.run_within_limits(instance, &cx, deadline).map_err(|error| {
            let is_late = error.is::<Cancelled>() && !callers.is_cancelled();
            if is_late && has_passed(deadline) { TimedOut::after(timeout).into() } else { error }
        })
    }

    /// With a `deadline`, the token of `cx` is this run's own.
    fn run_within_limits(
        &self,
        instance: &mut dyn Instance,
        cx: &RunContext,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let mut run = || match self.memory_limit {
            Some(limit) => with_budget(limit, || instance.run(cx)),
            None => instance.run(cx),
        };
        if !self.engine.is_pure() {
            return run();
        }
        let cancel = cx.cancel_token();
        let check = || {
            if has_passed(deadline) {
                cancel.cancel();
            }
            // Polling may run a signal handler of Python's, which may write a parent's blob that
            // the operator has locked, or wait for a thread that forks.
            let may_poll = !self.has_parent;
            if (may_poll || cancel.is_cancelled())
                && let Err(cancelled) = allow_fork(|| cancel.check())
            {
                resume_unwind(Box::new(cancelled));
            }
        };
        let may_unwind = cfg!(panic = "unwind") && cancel.can_cancel();
        let outcome =
            catching_panics(|| if may_unwind { interruptible(&check, run) } else { run() });
        outcome.map_err(InvalidInput::unless_fault)
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
