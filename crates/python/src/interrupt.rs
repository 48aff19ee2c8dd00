//! Long calls, made without the GIL, that Ctrl-C can end.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppio::net::CancelToken;
use doppio_process::Origin;
use doppio_process::sync::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::Result;

/// Taking the GIL from a busy Python thread costs 5 ms. So each look for signals is followed by a
/// pause of this many times as long as it took, up to [`MAX_PAUSE`].
const PAUSE_FACTOR: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_millis(100);

thread_local! {
    /// The thread that forks is the child's main thread, so this holds for one process only.
    static IS_MAIN: Cell<Option<(Origin, bool)>> = const { Cell::new(None) };
    static PAUSE_ENDS: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Releases the GIL for `work`, whose waits must watch the token.
///
/// Python's signal handlers run meanwhile. If one raises, that cancels `work` and is the error.
pub(crate) fn run_interruptibly<T: Send>(
    py: Python,
    work: impl FnOnce(CancelToken) -> anyhow::Result<T> + Send,
) -> Result<T> {
    run_interruptibly_under(py, &CancelToken::never(), work)
}

/// Like [`run_interruptibly`], with a token that `parent` cancels too.
pub(crate) fn run_interruptibly_under<T: Send>(
    py: Python,
    parent: &CancelToken,
    work: impl FnOnce(CancelToken) -> anyhow::Result<T> + Send,
) -> Result<T> {
    // Handlers run on the main thread alone.
    if !is_main_thread(py)? {
        return Ok(py.detach(|| work(parent.child()))?);
    }
    let raised = Arc::new(Mutex::new(None));
    let polled = Arc::clone(&raised);
    let has_raised = move || run_handlers().map_err(|error| *polled.lock() = Some(error)).is_err();
    let outcome = py.detach(|| work(parent.polling_child(has_raised)));
    let exception = raised.lock().take();
    match exception {
        Some(exception) => Err(exception.into()),
        None => Ok(outcome?),
    }
}

/// A timeout that is given in seconds. An endless one is none.
pub(crate) fn timeout_of(seconds: Option<f64>) -> PyResult<Option<Duration>> {
    if seconds.is_some_and(|seconds| seconds < 0.0 || seconds.is_nan()) {
        return Err(PyValueError::new_err("a timeout must be None or at least 0"));
    }
    Ok(seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
}

fn run_handlers() -> PyResult<()> {
    let start = Instant::now();
    if PAUSE_ENDS.get().is_some_and(|end| start < end) {
        return Ok(());
    }
    // It cannot attach once the interpreter is shutting down.
    let outcome = Python::try_attach(|py| py.check_signals());
    let end = Instant::now();
    PAUSE_ENDS.set(Some(end + MAX_PAUSE.min((end - start) * PAUSE_FACTOR)));
    outcome.unwrap_or(Ok(()))
}

fn is_main_thread(py: Python) -> PyResult<bool> {
    if let Some((_, is_main)) = IS_MAIN.get().filter(|(origin, _)| origin.is_current()) {
        return Ok(is_main);
    }
    let threading = py.import("threading")?;
    let main = threading.call_method0("main_thread")?.getattr("ident")?;
    let is_main = main.eq(threading.call_method0("get_ident")?)?;
    IS_MAIN.set(Some((Origin::current(), is_main)));
    Ok(is_main)
}
