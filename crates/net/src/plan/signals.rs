//! SIGINT and SIGHUP, caught only while a plan asks for them.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use signal_hook::{consts, flag};

#[cfg(unix)]
const SIGNALS: &[c_int] = &[consts::SIGINT, consts::SIGHUP];
#[cfg(not(unix))]
const SIGNALS: &[c_int] = &[consts::SIGINT];

static RECEIVED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// A handler cannot be removed, so while nobody listens it does what the signal would have.
static UNHEARD: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));
/// `None` until the handlers are installed.
static LISTENERS: Mutex<Option<usize>> = Mutex::new(None);

/// Catches the signals until dropped.
pub(super) struct Listener(());

impl Listener {
    pub(super) fn new() -> Result<Self> {
        let mut listeners = LISTENERS.lock();
        if listeners.is_none() {
            for &signal in SIGNALS {
                flag::register_conditional_default(signal, Arc::clone(&UNHEARD))
                    .and_then(|_| flag::register(signal, Arc::clone(&RECEIVED)))
                    .context("cannot catch signals")?;
            }
        }
        *listeners.get_or_insert(0) += 1;
        UNHEARD.store(false, Ordering::SeqCst);
        Ok(Self(()))
    }

    pub(super) fn has_heard(&self) -> bool {
        RECEIVED.load(Ordering::SeqCst)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock();
        *listeners = listeners.map(|count| count - 1);
        if *listeners == Some(0) {
            UNHEARD.store(true, Ordering::SeqCst);
            RECEIVED.store(false, Ordering::SeqCst);
        }
    }
}
