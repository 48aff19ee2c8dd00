//! How a plan is steered and watched.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

type Shared<F> = Option<Arc<F>>;

/// Options for [`RunContext::run_plan`](crate::RunContext::run_plan).
///
/// Callbacks may be called from any of the plan's threads.
#[derive(Clone)]
#[must_use]
pub struct PlanOptions {
    pub(super) should_continue: Shared<dyn Fn(u64) -> bool + Send + Sync>,
    pub(super) on_progress: Shared<OnProgress>,
    pub(super) on_warning: Arc<dyn Fn(&str) + Send + Sync>,
    pub(super) stop_on_signals: bool,
    pub(super) stall_warning: Option<Duration>,
    pub(super) stall_timeout: Option<Duration>,
}

type OnProgress = dyn Fn(&Progress) + Send + Sync;

impl PlanOptions {
    /// Runs to the end, and warns on standard error after a stall of ten seconds.
    pub fn new() -> Self {
        Self {
            should_continue: None,
            on_progress: None,
            on_warning: Arc::new(|text| eprintln!("warning: {text}")),
            stop_on_signals: false,
            stall_warning: Some(Duration::from_secs(10)),
            stall_timeout: None,
        }
    }

    /// Is asked before each iteration of every step, with its number from 0. `false` ends that
    /// step, successfully.
    pub fn should_continue(self, ask: impl Fn(u64) -> bool + Send + Sync + 'static) -> Self {
        Self { should_continue: Some(Arc::new(ask)), ..self }
    }

    /// Is told after each iteration of every step.
    pub fn on_progress(self, tell: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(Arc::new(tell)), ..self }
    }

    /// Gets the warnings about stalls and failed reporters, in place of standard error.
    pub fn on_warning(self, tell: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_warning: Arc::new(tell), ..self }
    }

    /// Whether SIGINT and SIGHUP cancel the plan.
    ///
    /// This is for programs, not libraries: from then on, these signals end the process whenever
    /// no such plan is running. A signal that is ignored, as under `nohup`, stays ignored.
    pub fn stop_on_signals(self, stop_on_signals: bool) -> Self {
        Self { stop_on_signals, ..self }
    }

    /// How long all threads may wait before one warning says who waits for what.
    pub fn stall_warning(self, after: impl Into<Option<Duration>>) -> Self {
        Self { stall_warning: after.into(), ..self }
    }

    /// How long all threads may wait before the plan fails with [`Stalled`](crate::Stalled).
    pub fn stall_timeout(self, after: impl Into<Option<Duration>>) -> Self {
        Self { stall_timeout: after.into(), ..self }
    }
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for PlanOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlanOptions")
            .field("stop_on_signals", &self.stop_on_signals)
            .field("stall_warning", &self.stall_warning)
            .field("stall_timeout", &self.stall_timeout)
            .finish_non_exhaustive()
    }
}

/// How far one step has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    pub(super) step: &'a str,
    pub(super) depth: usize,
    pub(super) done: u64,
    pub(super) total: Option<u64>,
}

impl Progress<'_> {
    /// The step's name, which may be empty.
    pub fn step(&self) -> &str {
        self.step
    }

    /// How many steps it is inside.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The iterations that have finished since the step was entered.
    pub fn done(&self) -> u64 {
        self.done
    }

    /// The iterations that it will do at most; `None` if only its stop blob decides.
    pub fn total(&self) -> Option<u64> {
        self.total
    }
}
