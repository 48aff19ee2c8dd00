//! Long calls, made without the GIL, that Ctrl-C can end.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use doppio::net::CancelToken;
use doppio_process::sync::Mutex;
use pyo3::prelude::*;

use crate::error::Result;

/// Taking the GIL from a busy Python thread costs 5 ms, so it is done seldom.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Releases the GIL for `work`, whose waits must watch the token.
///
/// Python's signal handlers run meanwhile. If one raises, that cancels `work` and is the error.
pub(crate) fn run_interruptibly<T: Send>(
    py: Python,
    work: impl FnOnce(CancelToken) -> anyhow::Result<T> + Send,
) -> Result<T> {
    let signals = Arc::new(Signals::default());
    let polled = Arc::clone(&signals);
    let outcome = py.detach(|| work(CancelToken::polling(move || polled.handler_raised())));
    match signals.raised.lock().take() {
        Some(exception) => Err(exception.into()),
        None => Ok(outcome?),
    }
}

#[derive(Default)]
struct Signals {
    checked: Mutex<Option<Instant>>,
    /// Handlers run on the main thread alone, so any other stops asking.
    on_main_thread: OnceLock<bool>,
    raised: Mutex<Option<PyErr>>,
}

impl Signals {
    fn handler_raised(&self) -> bool {
        let mut checked = self.checked.lock();
        let is_due = checked.get_or_insert_with(Instant::now).elapsed() >= CHECK_INTERVAL;
        if !is_due || self.on_main_thread.get() == Some(&false) {
            return false;
        }
        *checked = None;
        drop(checked);
        // It cannot attach once the interpreter is shutting down.
        let exception = Python::try_attach(|py| self.run_handlers(py).err()).flatten();
        let mut raised = self.raised.lock();
        *raised = exception;
        raised.is_some()
    }

    fn run_handlers(&self, py: Python) -> PyResult<()> {
        py.check_signals()?;
        if self.on_main_thread.get().is_none() {
            let threading = py.import("threading")?;
            let main = threading.call_method0("main_thread")?.getattr("ident")?;
            let is_main = main.eq(threading.call_method0("get_ident")?)?;
            self.on_main_thread.get_or_init(|| is_main);
        }
        Ok(())
    }
}
