//! A common world: a communicator, and the thread that makes its exchanges one after another.
//!
//! An operator owns the buffers of its exchange and lends them to the world: it queues the
//! exchange, and later waits for it to be returned. That wait can be cancelled, whereas MPI's own
//! cannot. An exchange that fails or is abandoned leaves the ranks out of step, so the world then
//! refuses all further work.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use doppio_net::{Signal, Wait};
use doppio_process::sync::{Mutex, MutexGuard};
use doppio_process::{Origin, allow_fork};

use crate::link::Link;
use crate::place::Place;

/// What errors call a world.
const WHAT: &str = "this common world";

/// The worlds of this process, from when it joins its job until it finishes.
static OPEN: Mutex<Option<OpenWorlds>> = Mutex::new(None);

struct OpenWorlds {
    origin: Origin,
    place: Place,
    worlds: Vec<Arc<Shared>>,
}

pub(crate) fn allow(place: Place) {
    *OPEN.lock() = Some(OpenWorlds { origin: Origin::current(), place, worlds: Vec::new() });
}

/// Ends every world's thread, after which nothing calls MPI.
pub(crate) fn close_all() -> Result<()> {
    let worlds = OPEN.lock().take().map(|open| open.worlds).unwrap_or_default();
    worlds.iter().for_each(|world| world.close());
    worlds.iter().try_for_each(|world| world.check())?;
    worlds.iter().try_for_each(|world| world.wait_for(Wait::forever(), "finish", &world.ended))
}

/// The work of one operation, with its buffers.
pub(crate) trait Exchange: Send + 'static {
    /// Runs on the world's thread. An error leaves the ranks out of step, and so ends the world.
    fn run(&mut self, link: &mut Link) -> Result<()>;
}

/// An exchange that an operator lends to a world, again and again.
#[derive(Default)]
pub(crate) struct Loan<E>(Arc<Lent<E>>);

#[derive(Default)]
struct Lent<E: ?Sized> {
    origin: Origin,
    returned: AtomicBool,
    exchange: Mutex<E>,
}

impl<E> Loan<E> {
    /// Fails rather than waits if an interrupted run left it with MPI.
    pub(crate) fn get(&self) -> Result<MutexGuard<'_, E>> {
        self.0.origin.check("this collective operator")?;
        self.0.exchange.try_lock().context("an earlier exchange was interrupted")
    }
}

/// What `CreateCommonWorld` puts in a blob. The world ends with its last clone.
#[derive(Clone)]
pub(crate) struct CommonWorld(Arc<Owner>);

struct Owner(Arc<Shared>);

struct Shared {
    origin: Origin,
    place: Place,
    thread: OnceLock<Thread>,
    queue: Mutex<VecDeque<Arc<Lent<dyn Exchange>>>>,
    waiters: Arc<AtomicUsize>,
    changed: Signal,
    connected: AtomicBool,
    closed: AtomicBool,
    ended: AtomicBool,
    failure: Mutex<Option<String>>,
}

impl CommonWorld {
    /// Waits for every rank to make one.
    pub(crate) fn create(wait: Wait) -> Result<Self> {
        let mut open = OPEN.lock();
        let OpenWorlds { origin, place, worlds } = open.as_mut().context(
            "this process is not in a job: call `Job::join`, or in Python `doppio.mpi.init`",
        )?;
        origin.check("the MPI job")?;
        let shared = Arc::new(Shared {
            origin: *origin,
            place: *place,
            thread: OnceLock::new(),
            queue: Mutex::default(),
            waiters: Arc::default(),
            changed: Signal::default(),
            connected: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            ended: AtomicBool::new(false),
            failure: Mutex::default(),
        });
        let served = Arc::clone(&shared);
        let thread =
            thread::Builder::new().name("doppio-mpi".into()).spawn(move || served.serve())?;
        shared.thread.get_or_init(|| thread.thread().clone());
        worlds.retain(|world| !world.ended.load(SeqCst));
        worlds.push(Arc::clone(&shared));
        drop(open);

        let world = Self(Arc::new(Owner(Arc::clone(&shared))));
        shared.wait_for(wait, "meet the other ranks", &shared.connected)?;
        Ok(world)
    }

    pub(crate) fn place(&self) -> Place {
        self.shared().place
    }

    /// Starts an exchange, after those that were started before it.
    pub(crate) fn start<E: Exchange>(&self, loan: &Loan<E>) -> Result<()> {
        let shared = self.shared();
        shared.check()?;
        let mut queue = shared.queue.lock();
        ensure!(!shared.closed.load(SeqCst), "this process has finished its job");
        loan.0.returned.store(false, SeqCst);
        queue.push_back(Arc::<Lent<E>>::clone(&loan.0));
        drop(queue);
        shared.wake();
        Ok(())
    }

    /// Waits for an exchange that was started. `reason` is as for [`Signal::wait_for`].
    pub(crate) fn finish<'a, E>(
        &self,
        loan: &'a Loan<E>,
        wait: Wait,
        reason: &str,
    ) -> Result<MutexGuard<'a, E>> {
        self.shared().wait_for(wait, reason, &loan.0.returned)?;
        loan.get()
    }

    pub(crate) fn run<'a, E: Exchange>(
        &self,
        loan: &'a Loan<E>,
        wait: Wait,
        reason: &str,
    ) -> Result<MutexGuard<'a, E>> {
        self.start(loan)?;
        self.finish(loan, wait, reason)
    }

    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Shared {
    fn serve(&self) {
        let mut link = match Link::new(self.place, Arc::clone(&self.waiters)) {
            Ok(link) => link,
            Err(error) => return self.fail(format!("{error:#}")),
        };
        self.announce(&self.connected);
        match self.exchange_all(&mut link) {
            Ok(()) => {
                link.free();
                self.announce(&self.ended);
            }
            Err(error) => {
                // Freeing a communicator is collective, and the ranks are out of step.
                std::mem::forget(link);
                self.fail(format!("{error:#}"));
            }
        }
    }

    fn exchange_all(&self, link: &mut Link) -> Result<()> {
        while let Some(lent) = self.next() {
            self.check()?;
            link.check_running()?;
            let mut exchange = lent.exchange.lock();
            // It may wait long for the other ranks, and a child cannot use it in any case.
            allow_fork(|| exchange.run(link))?;
            drop(exchange);
            self.announce(&lent.returned);
        }
        // Ending MPI is collective too, so no rank can still be waiting for this one.
        if link.check_running().is_ok() { link.leave() } else { Ok(()) }
    }

    fn next(&self) -> Option<Arc<Lent<dyn Exchange>>> {
        loop {
            let mut queue = self.queue.lock();
            if !queue.is_empty() || self.closed.load(SeqCst) {
                return queue.pop_front();
            }
            drop(queue);
            thread::park();
        }
    }

    fn wait_for(&self, wait: Wait, reason: &str, flag: &AtomicBool) -> Result<()> {
        self.origin.check(WHAT)?;
        // Waking the thread for nothing would cost two context switches.
        if flag.load(SeqCst) {
            return Ok(());
        }
        self.waiters.fetch_add(1, SeqCst);
        self.wake();
        let outcome = self.changed.wait_for(wait, reason, || match flag.load(SeqCst) {
            true => Some(Ok(())),
            false => self.failure.lock().clone().map(|failure| Err(anyhow!(failure))),
        });
        self.waiters.fetch_sub(1, SeqCst);
        outcome.inspect_err(|_| self.fail(format!("a wait to {reason} was interrupted")))?
    }

    fn check(&self) -> Result<()> {
        self.origin.check(WHAT)?;
        match &*self.failure.lock() {
            Some(failure) => bail!("{failure}"),
            None => Ok(()),
        }
    }

    fn announce(&self, flag: &AtomicBool) {
        flag.store(true, SeqCst);
        self.changed.notify_all();
    }

    fn fail(&self, failure: String) {
        self.failure.lock().get_or_insert(failure);
        self.changed.notify_all();
    }

    fn close(&self) {
        self.closed.store(true, SeqCst);
        self.wake();
    }

    fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }
}
