//! The native half of `RunOptions.terminate`.

use doppio::net::CancelToken;
use doppio_process::sync::Mutex;
use pyo3::prelude::*;

use super::errors::Fail;

/// Ends the runs that were given it, for as long as it is set.
#[pyclass(module = "doppio._doppio", frozen)]
pub(crate) struct StopFlag(Mutex<CancelToken>);

#[pymethods]
impl StopFlag {
    #[new]
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self) -> bool {
        self.0.lock().is_cancelled()
    }

    fn set(&self, is_set: bool) {
        let mut token = self.0.lock();
        if is_set {
            token.cancel();
        } else if token.is_cancelled() {
            *token = CancelToken::new();
        }
    }
}

impl StopFlag {
    /// The token that setting it cancels.
    pub(super) fn token(&self) -> PyResult<CancelToken> {
        let token = self.0.lock().clone();
        if token.is_cancelled() {
            return Err(Fail::new_err("the run was cancelled, as `terminate` is set"));
        }
        Ok(token)
    }
}
