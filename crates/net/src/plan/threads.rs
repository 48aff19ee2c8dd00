//! The threads of concurrent substeps and reporters. None outlives its step.
//!
//! The threads are scoped, and start together. They share a child of the run's cancellation token,
//! so the first failure stops the others and becomes the step's error.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use doppio_process::Origin;
use doppio_process::sync::{Mutex, RwLock};

use super::step::{Step, Work};
use crate::nesting::Nesting;
use crate::panics::catching_panics;
use crate::{Cancelled, RunContext, Signal, TimedOut, Wait, limits};

impl Step<'_> {
    /// Runs `instances` copies of each substep, each on a new thread.
    pub(super) fn side_by_side(
        &self,
        work: &[Work],
        instances: usize,
        cx: &RunContext,
    ) -> Result<()> {
        let substep = |thread: usize, cx: &RunContext| {
            let work = &work[thread % work.len()];
            let cx = work.on_own_thread(cx);
            let _working = cx.working();
            work.run(&cx)
        };
        self.with_threads(work.len().saturating_mul(instances), cx, substep, || Ok(()))
    }

    /// Runs each reporter at its interval while `main` runs, and once more when that succeeds.
    pub(super) fn with_reporters(
        &self,
        reporters: &[(Duration, Work)],
        cx: &RunContext,
        main: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let done = AtomicBool::new(false);
        let ended = Signal::default();
        let reporter = |thread: usize, cx: &RunContext| {
            let (interval, work) = &reporters[thread];
            let cx = work.on_own_thread(cx);
            let wait = Wait::until_cancelled(cx.cancel_token()).with_timeout(Some(*interval));
            loop {
                let last = match ended.wait_for(wait, "report", || done.load(SeqCst).then_some(()))
                {
                    Err(error) if error.is::<TimedOut>() => false,
                    outcome => outcome.map(|()| true)?,
                };
                let _working = cx.working();
                match work.run(&cx) {
                    Err(error) if error.is::<Cancelled>() => return Err(error),
                    Err(error) => {
                        (self.plan.options.on_warning)(&format!("a reporter failed: {error:#}"))
                    }
                    Ok(()) => {}
                }
                if last {
                    return Ok(());
                }
            }
        };
        self.with_threads(reporters.len(), cx, reporter, || {
            main()?;
            done.store(true, SeqCst);
            ended.notify_all();
            Ok(())
        })
    }

    /// Runs `task` on `count` new threads and `main` on this one. Any failure cancels the tasks.
    fn with_threads(
        &self,
        count: usize,
        cx: &RunContext,
        task: impl Fn(usize, &RunContext) -> Result<()> + Sync,
        main: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _quota = ThreadQuota::take(&self.plan.threads, count)?;
        let cx = &cx.clone().with_cancel_token(cx.cancel_token().child());
        let nesting = Nesting::current();
        let first_error = Mutex::new(None::<Error>);
        let running = AtomicUsize::new(count);
        let finished = Signal::default();
        let record = |outcome: Result<()>| {
            if let Err(error) = outcome {
                first_error.lock().get_or_insert(error);
                cx.cancel_token().cancel();
            }
        };
        // Or the first threads could finish a short step before the last have started.
        let starting_gate = RwLock::new(());
        let run_task = &|thread| {
            drop(starting_gate.read());
            record(nesting.resume(|| catching_panics(|| task(thread, cx))));
            if running.fetch_sub(1, SeqCst) == 1 {
                finished.notify_one();
            }
        };
        let joined = crossbeam_utils::thread::scope(|scope| {
            record(catching_panics(|| {
                let closed = starting_gate.write();
                for thread in 0..count {
                    let builder = scope.builder().name("doppio-step".into());
                    builder.spawn(move |_| run_task(thread)).context("cannot start a thread")?;
                }
                drop(closed);
                let origin = Origin::current();
                let outcome = catching_panics(main);
                exit_if_forked(origin);
                outcome?;
                // Not a plain join, because this thread may have a token to poll.
                let _idling = cx.idling();
                let wait = Wait::until_cancelled(cx.cancel_token());
                finished.wait_for(wait, "finish its substeps", || {
                    (running.load(SeqCst) == 0).then_some(())
                })
            }));
        });
        joined.expect("every thread catches its panics");
        first_error.into_inner().map_or(Ok(()), Err)
    }
}

/// If an operator forked and returned in the child, the step's other threads are gone. They can be
/// neither joined nor left behind, as they borrow from the caller, so the child has to end here.
fn exit_if_forked(origin: Origin) {
    if let Err(error) = origin.check("the step that is running") {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}

/// A share of a plan's limit on threads.
struct ThreadQuota<'a> {
    taken: &'a AtomicUsize,
    count: usize,
}

impl<'a> ThreadQuota<'a> {
    fn take(taken: &'a AtomicUsize, count: usize) -> Result<Self> {
        limits::MAX_THREADS.check(count)?;
        let quota = Self { taken, count };
        limits::MAX_THREADS.check(taken.fetch_add(count, SeqCst) + count)?;
        Ok(quota)
    }
}

impl Drop for ThreadQuota<'_> {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.count, SeqCst);
    }
}
