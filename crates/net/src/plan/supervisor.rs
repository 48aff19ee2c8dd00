//! Stopping a plan for a signal or a stall. The plan's own calling thread does the looking.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Error, Result};
use doppio_process::signals::StopListener;
use doppio_process::sync::Mutex;

use super::PlanOptions;
use crate::Cancelled;
use crate::watch::Watch;

pub(super) struct Supervisor {
    pub(super) watch: Arc<Watch>,
    options: PlanOptions,
    /// Taken at the end, since a token that refers to this may linger on another thread.
    signals: Mutex<Option<StopListener>>,
    warned: AtomicBool,
    verdict: Mutex<Option<Error>>,
}

impl Supervisor {
    pub(super) fn new(options: &PlanOptions) -> Result<Self> {
        let listener = options.stop_on_signals.then(StopListener::new).transpose();
        Ok(Self {
            watch: Arc::default(),
            options: options.clone(),
            signals: Mutex::new(listener.context("cannot catch signals")?),
            warned: AtomicBool::new(false),
            verdict: Mutex::default(),
        })
    }

    pub(super) fn should_cancel(&self) -> bool {
        let mut verdict = self.verdict.lock();
        *verdict = verdict.take().or_else(|| self.signal()).or_else(|| self.stall());
        verdict.is_some()
    }

    fn signal(&self) -> Option<Error> {
        let heard = self.signals.lock().as_ref().is_some_and(StopListener::has_heard);
        heard.then(|| Error::new(Cancelled).context("stopped by a signal"))
    }

    fn stall(&self) -> Option<Error> {
        let stall_of = |duration| self.watch.stall(duration);
        if let Some(stall) = self.options.stall_timeout.and_then(stall_of) {
            return Some(stall.into());
        }
        if !self.warned.load(Ordering::Relaxed) {
            let stall = self.options.stall_warning.and_then(stall_of)?;
            self.warned.store(true, Ordering::Relaxed);
            (self.options.on_warning)(&format!("the plan has {stall}"));
        }
        None
    }

    /// The plan's result, given that of its steps, which know only that they were cancelled.
    pub(super) fn conclude(&self, outcome: Result<()>) -> Result<()> {
        let verdict = self.verdict.lock().take().or_else(|| self.signal());
        *self.signals.lock() = None;
        match outcome {
            Err(error) if !error.is::<Cancelled>() => Err(error),
            _ => verdict.map_or(outcome, Err),
        }
    }
}
