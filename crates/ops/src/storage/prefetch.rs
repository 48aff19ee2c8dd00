//! A thread that fills the next batch while the net works on the last one.
//!
//! The thread keeps no state of its own. All of it is in the [`Batcher`], whose lock a fork waits
//! for. So a forked child starts another thread, and gets the same batches as its parent will.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use doppio_net::RunContext;
use doppio_process::ProcessBound;
use doppio_process::sync::Mutex;
use doppio_tensor::Tensor;

use super::batcher::Batcher;

/// How often a wait for a batch looks for a cancellation.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

type SharedBatcher = Arc<Mutex<Box<dyn Batcher>>>;

pub(super) struct Prefetcher {
    batcher: SharedBatcher,
    worker: ProcessBound<Worker>,
}

impl Prefetcher {
    pub(super) fn start(batcher: Box<dyn Batcher>) -> Result<Self> {
        let batcher = Arc::new(Mutex::new(batcher));
        Ok(Self { worker: Worker::start(batcher.clone())?, batcher })
    }

    /// Waits for the next batch, lends it to `deliver`, and starts on the one after.
    pub(super) fn next_batch(
        &mut self,
        cx: &RunContext,
        deliver: impl FnOnce(&mut [Tensor]) -> Result<()>,
    ) -> Result<()> {
        if self.worker.is_inherited() {
            drop(self.batcher.checked_lock("the next batch")?);
            self.worker = Worker::start(self.batcher.clone())?;
        }
        let worker = self.worker.get()?;
        worker.wait(cx)?;
        let delivered = self.batcher.lock().take().and_then(deliver);
        worker.wake.send(())?;
        delivered
    }
}

struct Worker {
    wake: SyncSender<()>,
    filled: Receiver<()>,
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    fn start(batcher: SharedBatcher) -> Result<ProcessBound<Self>> {
        // One signal goes round, so neither side ever waits to send.
        let (wake, woken) = sync_channel(2);
        let (announce, filled) = sync_channel(1);
        let is_stopped = Arc::new(AtomicBool::new(false));
        let stop = is_stopped.clone();
        let thread = thread::Builder::new().name("doppio-prefetch".into()).spawn(move || {
            while !stop.load(Relaxed) {
                if !batcher.lock().step() {
                    _ = announce.send(());
                    _ = woken.recv();
                }
            }
        })?;
        let worker = Self { wake, filled, is_stopped, thread: Some(thread) };
        Ok(ProcessBound::new("the prefetching thread", worker))
    }

    fn wait(&self, cx: &RunContext) -> Result<()> {
        if self.filled.try_recv().is_ok() {
            return Ok(());
        }
        let start = Instant::now();
        loop {
            match self.filled.recv_timeout(POLL_INTERVAL) {
                Ok(()) => break,
                Err(RecvTimeoutError::Timeout) => cx.cancel_token().check()?,
                Err(RecvTimeoutError::Disconnected) => bail!("the prefetching thread has died"),
            }
        }
        let span = start..Instant::now();
        cx.observers().for_each(|observer| observer.waited("read the database", span.clone()));
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
        _ = self.wake.send(());
        _ = self.thread.take().map(JoinHandle::join);
    }
}
