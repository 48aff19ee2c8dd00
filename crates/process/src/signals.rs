//! The signals that a program built on doppio handles.
//!
//! A signal that is ignored stays ignored: that is how `nohup`, and a shell that starts a job in the
//! background, keep it from a program.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use signal_hook::{consts, low_level};

use crate::PerProcess;
use crate::sync::Mutex;

#[cfg(unix)]
const STOP_SIGNALS: &[c_int] = &[consts::SIGINT, consts::SIGHUP];
#[cfg(not(unix))]
const STOP_SIGNALS: &[c_int] = &[consts::SIGINT];

/// The signals that have a handler. A handler cannot be removed, and a child inherits it.
static HANDLED: Mutex<Vec<c_int>> = Mutex::new(Vec::new());
/// A child starts with no listener, as the threads that listened are gone.
static AUDIENCE: PerProcess<Audience> = PerProcess::new();

#[derive(Debug, Default)]
struct Audience {
    listeners: AtomicUsize,
    has_heard: AtomicBool,
}

/// Catches SIGINT and SIGHUP until dropped. While nothing listens, they end the process.
#[derive(Debug)]
pub struct StopListener(&'static Audience);

impl StopListener {
    /// Starts to listen for those of the signals that are not ignored.
    pub fn new() -> io::Result<Self> {
        let mut handled = HANDLED.lock();
        for &signal in STOP_SIGNALS {
            if !handled.contains(&signal) && !is_ignored(signal) {
                // SAFETY: the handler uses only atomics and an async-signal-safe function.
                unsafe { low_level::register(signal, move || handle(signal)) }?;
                handled.push(signal);
            }
        }
        let audience = AUDIENCE.get_or_init(Audience::default);
        if audience.listeners.load(SeqCst) == 0 {
            audience.has_heard.store(false, SeqCst);
        }
        audience.listeners.fetch_add(1, SeqCst);
        Ok(Self(audience))
    }

    /// Whether one of the signals has arrived.
    pub fn has_heard(&self) -> bool {
        self.0.has_heard.load(SeqCst)
    }
}

impl Drop for StopListener {
    fn drop(&mut self) {
        self.0.listeners.fetch_sub(1, SeqCst);
    }
}

fn handle(signal: c_int) {
    match AUDIENCE.get().filter(|audience| audience.listeners.load(SeqCst) > 0) {
        Some(audience) => audience.has_heard.store(true, SeqCst),
        None => _ = low_level::emulate_default_handler(signal),
    }
}

#[cfg(unix)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(not(unix))]
fn is_ignored(_: c_int) -> bool {
    false
}

/// Makes a write past the limit on file sizes (`ulimit -f`) fail with an error. By default it kills
/// the process with SIGXFSZ, and leaves its temporary files behind.
pub fn report_file_size_limit_as_error() {
    #[cfg(unix)]
    // SAFETY: ignoring a signal installs no code.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}
