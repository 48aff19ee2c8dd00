//! Making a fork wait until no other thread is in the middle of a change.
//!
//! A thread holds a [`ForkGuard`] while it changes shared data. The thread that forks closes a
//! gate, at which new guards wait, and then waits for the other threads to drop theirs.
//!
//! Guards are taken all the time and forks are rare, so this is Dekker's protocol with all of its
//! cost on the side of the fork. A thread raises a flag of its own and then looks at the gate, with
//! no memory fence. The forker closes the gate, sleeps for far longer than any store takes to
//! become visible, and then looks at every flag.
//!
//! A guard's holder might be waiting for the very thread that forks, so the fork gives up after
//! [`PATIENCE`]. Memory safety never depends on the gate: the child treats any lock that was still
//! held as abandoned.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, compiler_fence};
use std::time::{Duration, Instant};
use std::{iter, ptr, thread};

use crossbeam_utils::CachePadded;

/// The longest that a fork waits for other threads.
const PATIENCE: Duration = Duration::from_secs(5);
/// Both sides poll, because a fork handler cannot safely use a lock.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// How many threads are forking. The gate is closed unless this is zero.
static FORKS: CachePadded<AtomicUsize> = CachePadded::new(AtomicUsize::new(0));
/// The head of the list of all slots, which only grows.
static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    static OWN_SLOT: Cell<Option<&'static Slot>> = const { Cell::new(None) };
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
    static RELEASE_AT_EXIT: ReleaseAtExit = const { ReleaseAtExit };
}

/// One thread's flag. When the thread ends, a later one takes the slot over.
#[derive(Debug, Default)]
struct Slot {
    /// How many guards the thread holds. Only that thread writes it.
    guards: CachePadded<AtomicUsize>,
    is_taken: AtomicBool,
    next: AtomicPtr<Slot>,
}

impl Slot {
    #[inline]
    fn own() -> &'static Self {
        OWN_SLOT.get().unwrap_or_else(Self::take)
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: every link is null or a slot that was leaked.
        let follow = |link: &AtomicPtr<Self>| unsafe { link.load(Acquire).as_ref() };
        iter::successors(follow(&SLOTS), move |slot| follow(&slot.next))
    }

    fn of_other_threads() -> impl Iterator<Item = &'static Self> {
        let own = OWN_SLOT.get();
        Self::all().filter(move |&slot| !own.is_some_and(|own| ptr::eq(own, slot)))
    }

    #[cold]
    fn take() -> &'static Self {
        let vacant = Self::all().find(|slot| !slot.is_taken.swap(true, SeqCst));
        let slot = vacant.unwrap_or_else(Self::append);
        OWN_SLOT.set(Some(slot));
        // This fails in a thread that is already ending, which then keeps the slot for ever.
        let _ = RELEASE_AT_EXIT.try_with(|_| {});
        slot
    }

    fn append() -> &'static Self {
        let slot: &Self = Box::leak(Box::new(Self { is_taken: true.into(), ..Self::default() }));
        SLOTS.update(SeqCst, Acquire, |head| {
            slot.next.store(head, Release);
            ptr::from_ref(slot).cast_mut()
        });
        slot
    }

    /// Raises the flag from zero to `guards`, once the gate is open.
    #[inline]
    fn pass_gate(&self, guards: usize) {
        self.guards.store(guards, Relaxed);
        compiler_fence(SeqCst);
        if fork_is_waiting() {
            self.wait_at_gate(guards);
        }
    }

    #[cold]
    fn wait_at_gate(&self, guards: usize) {
        // Another library's fork handler may call doppio on the thread that closed the gate.
        while FORKS.load(SeqCst) != 0 && !IS_FORKING.get() {
            self.guards.store(0, Release);
            while fork_is_waiting() {
                thread::sleep(POLL_INTERVAL);
            }
            self.guards.store(guards, SeqCst);
        }
    }
}

struct ReleaseAtExit;

impl Drop for ReleaseAtExit {
    fn drop(&mut self) {
        // A guard that another thread-local value holds still refers to the slot.
        if let Some(slot) = OWN_SLOT.get().filter(|slot| slot.guards.load(Relaxed) == 0) {
            OWN_SLOT.set(None);
            slot.is_taken.store(false, Release);
        }
    }
}

/// Makes other threads' forks wait until it is dropped.
#[derive(Debug)]
#[must_use = "dropping it lets a fork go ahead"]
pub struct ForkGuard {
    slot: &'static Slot,
    /// It must be dropped on the thread that owns the slot.
    not_send: PhantomData<std::sync::MutexGuard<'static, ()>>,
}

/// Waits for a fork that has begun, and makes later ones wait. Every exclusive lock does this.
#[inline(always)]
pub fn delay_fork() -> ForkGuard {
    let slot = Slot::own();
    match slot.guards.load(Relaxed) {
        0 => slot.pass_gate(1),
        guards => slot.guards.store(guards + 1, Relaxed),
    }
    ForkGuard { slot, not_send: PhantomData }
}

impl Drop for ForkGuard {
    #[inline]
    fn drop(&mut self) {
        let guards = self.slot.guards.load(Relaxed);
        self.slot.guards.store(guards.saturating_sub(1), Release);
    }
}

/// Whether a fork waits for guards to be dropped. One that is held for long should then make way.
#[inline]
pub fn fork_is_waiting() -> bool {
    FORKS.load(Relaxed) != 0
}

/// Runs `work`, which may block for long, as if this thread held no [`ForkGuard`].
///
/// If a fork comes meanwhile, the child finds this thread's exclusive locks abandoned.
#[inline]
pub fn allow_fork<T>(work: impl FnOnce() -> T) -> T {
    struct Suspended(&'static Slot, usize);

    impl Drop for Suspended {
        #[inline]
        fn drop(&mut self) {
            let Self(slot, guards) = *self;
            if guards > 0 {
                slot.pass_gate(guards + slot.guards.load(Relaxed));
            }
        }
    }

    let slot = Slot::own();
    let _suspended = Suspended(slot, slot.guards.load(Relaxed));
    slot.guards.store(0, Release);
    work()
}

/// Closes the gate, and waits for the other threads to drop their guards.
pub(crate) fn close() {
    IS_FORKING.set(true);
    FORKS.fetch_add(1, SeqCst);
    if Slot::of_other_threads().any(|slot| slot.is_taken.load(SeqCst)) {
        thread::sleep(POLL_INTERVAL);
    }
    let deadline = Instant::now() + PATIENCE;
    for slot in Slot::of_other_threads() {
        while slot.guards.load(SeqCst) != 0 && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
    }
}

/// Undoes [`close`] in the parent.
pub(crate) fn open() {
    FORKS.fetch_sub(1, SeqCst);
    IS_FORKING.set(false);
}

/// Undoes [`close`] in the child, where only this thread is left.
pub(crate) fn forget_other_threads() {
    for slot in Slot::of_other_threads() {
        slot.guards.store(0, Relaxed);
        slot.is_taken.store(false, Relaxed);
    }
    FORKS.store(0, Relaxed);
    IS_FORKING.set(false);
}
