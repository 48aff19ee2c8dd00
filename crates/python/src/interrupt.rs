//! Long calls, made without the GIL, that Ctrl-C or another thread can end.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppio::net::CancelToken;
use doppio_process::Origin;
use doppio_process::sync::Mutex;
use pyo3::exceptions::{PyBaseException, PyValueError};
use pyo3::prelude::*;

use crate::error::Result;

/// Taking the GIL from a busy Python thread costs 5 ms. So each look for signals is followed by a
/// pause of this many times as long as it took, up to [`MAX_PAUSE`].
const PAUSE_FACTOR: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// An [`Interrupter`] spares shorter calls, so its thread can still drain or close a queue.
const LONG_CALL: Duration = Duration::from_millis(100);

type Inbox = Arc<Mutex<Option<PyErr>>>;

thread_local! {
    /// The thread that forks is the child's main thread, so this holds for one process only.
    static IS_MAIN: Cell<Option<(Origin, bool)>> = const { Cell::new(None) };
    static PAUSE_ENDS: Cell<Option<Instant>> = const { Cell::new(None) };
    /// Exists once the thread has made an [`Interrupter`].
    static INBOX: OnceCell<Inbox> = const { OnceCell::new() };
}

/// Lets other threads end the long calls of the thread that made it, as Ctrl-C ends the main one's.
#[pyclass(module = "doppio._doppio", frozen)]
pub(crate) struct Interrupter(Inbox);

#[pymethods]
impl Interrupter {
    #[new]
    fn new() -> Self {
        Self(INBOX.with(|inbox| Arc::clone(inbox.get_or_init(Inbox::default))))
    }

    /// Has the thread's present or next long call raise `exception`. `None` takes that back.
    fn send(&self, exception: Option<Bound<PyBaseException>>) {
        let exception = exception.map(|exception| PyErr::from_value(exception.into_any()));
        // Dropping an exception may run Python code, so the lock is released first.
        let _replaced = std::mem::replace(&mut *self.0.lock(), exception);
    }
}

/// Releases the GIL for `work`, whose waits must watch the token.
///
/// Python's signal handlers run meanwhile. If one raises, that cancels `work` and is the error. So
/// does an exception that an [`Interrupter`] sends.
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
    let is_main = is_main_thread(py)?;
    let inbox = INBOX.with(|inbox| Some((inbox.get().cloned()?, Instant::now())));
    if !is_main && inbox.is_none() {
        return Ok(py.detach(|| work(parent.child()))?);
    }
    let raised = Arc::new(Mutex::new(None));
    let polled = Arc::clone(&raised);
    let has_raised = move || {
        let due = inbox.as_ref().filter(|(_, start)| start.elapsed() >= LONG_CALL);
        let sent = due.and_then(|(inbox, _)| inbox.lock().take());
        let exception = sent.or_else(|| is_main.then(run_handlers)?.err());
        exception.map(|exception| *polled.lock() = Some(exception)).is_some()
    };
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
