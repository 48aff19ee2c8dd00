//! A reader-writer lock in one word, which knows the process that its holders belong to.
//!
//! The word carries the generation of the process that last used it (see [`Origin`]). Taking a free
//! lock is one atomic instruction, which also checks the generation. A word from an older
//! generation describes threads that no longer exist, so the first user in the child clears it.
//!
//! A thread that finds the lock taken spins briefly and then sleeps on a condition variable, picked
//! by the lock's address from a table that each process makes for itself. Newcomers may overtake
//! sleepers, which is fastest. As in Go's mutex, a sleeper that has waited for a millisecond is
//! *starving*, and then nobody overtakes it.
//!
//! [`Origin`]: crate::Origin

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{array, ptr};

use crate::PerProcess;
use crate::origin::generation;

/// The low 22 bits count readers, which is enough for every thread that Linux can have.
const ONE_READER: u64 = 1;
const READERS: u64 = (1 << 22) - 1;
const WRITER: u64 = 1 << 22;
/// Whoever frees the lock must wake the sleepers.
const SLEEPERS: u64 = 1 << 23;
/// The next 22 bits count starving threads.
const ONE_STARVING: u64 = 1 << 24;
const STARVING: u64 = READERS << 24;
/// The writer has left the data whole for now, so a child may forget it as it does a reader.
const PAUSED: u64 = 1 << 46;
const GENERATION_SHIFT: u32 = 47;
const GENERATION: u64 = u64::MAX << GENERATION_SHIFT;

/// Rounds of spinning, each twice as long as the last. With more, two producers of a queue keep
/// fighting over its lock on two cores, where a yield would let a consumer run.
const SPINS: u32 = 3;
/// Rounds of yielding after those, before a thread sleeps.
const YIELDS: u32 = 7;
const STARVATION: Duration = Duration::from_millis(1);
const WAIT_QUEUES: usize = 61;

/// How a lock is held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Shared,
    Exclusive,
}

impl Access {
    /// What a holder adds to the word.
    const fn share(self) -> u64 {
        match self {
            Self::Shared => ONE_READER,
            Self::Exclusive => WRITER,
        }
    }

    /// The bits that count holders of this kind.
    const fn holders(self) -> u64 {
        match self {
            Self::Shared => READERS,
            Self::Exclusive => WRITER,
        }
    }

    /// The holders that it must wait for.
    const fn conflicts(self) -> u64 {
        match self {
            Self::Shared => WRITER,
            Self::Exclusive => WRITER | READERS,
        }
    }
}

/// The word of a lock that is free in this process.
#[inline]
fn free_word() -> u64 {
    u64::from(generation()) << GENERATION_SHIFT
}

/// Why a lock was not taken.
pub(super) enum Refusal {
    TimedOut,
    /// A writer held it when this process was forked.
    Abandoned,
}

pub(super) struct RawLock(AtomicU64);

pub(super) struct Pause<'a>(&'a RawLock);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_and(!PAUSED, Acquire);
    }
}

impl RawLock {
    pub(super) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Takes the lock if nothing stands in the way. Callers inline this, and nothing else.
    #[inline(always)]
    pub(super) fn lock_uncontended(&self, access: Access) -> bool {
        let free = free_word();
        if access == Access::Exclusive {
            return self.0.compare_exchange(free, free | WRITER, Acquire, Relaxed).is_ok();
        }
        // Unlike a compare-and-swap, an addition is never defeated by another reader.
        let before = self.0.fetch_add(ONE_READER, Acquire);
        let is_admitted = before & (GENERATION | WRITER | STARVING) == free;
        if !is_admitted {
            self.withdraw_reader(before);
        }
        is_admitted
    }

    /// Takes back a reader that was counted too hastily. In an inherited word, clearing does that.
    #[cold]
    fn withdraw_reader(&self, before: u64) {
        if before & GENERATION == free_word() {
            self.unlock(Access::Shared);
        }
    }

    /// Takes an abandoned lock exclusively. Only one thread succeeds.
    pub(super) fn take_over(&self) -> bool {
        let free = free_word();
        let take = |word| (word & GENERATION != free).then_some(free | WRITER);
        self.0.try_update(Acquire, Relaxed, take).is_ok()
    }

    /// Marks the data as whole until the result is dropped. Only the writer calls this.
    pub(super) fn pause(&self) -> Pause<'_> {
        self.0.fetch_or(PAUSED, Release);
        Pause(self)
    }

    #[inline(always)]
    pub(super) fn unlock(&self, access: Access) {
        let before = self.0.fetch_sub(access.share(), Release);
        if before & SLEEPERS != 0 || before & access.holders() == 0 {
            self.finish_unlocking(access, before);
        }
    }

    #[cold]
    fn finish_unlocking(&self, access: Access, before: u64) {
        if before & access.holders() == 0 {
            // The forking thread took the lock in the parent, and the child has since cleared it.
            self.0.fetch_add(access.share(), Relaxed);
        } else if before & access.holders() == access.share() {
            self.wake_sleepers();
        }
    }

    /// Takes the lock, waiting for at most `timeout` if there is one.
    #[cold]
    pub(super) fn lock(&self, access: Access, timeout: Option<Duration>) -> Result<(), Refusal> {
        self.forget_parent()?;
        let mut round = 0;
        while !self.try_lock(access, STARVING) {
            if timeout == Some(Duration::ZERO) {
                return Err(Refusal::TimedOut);
            }
            if round == SPINS + YIELDS {
                return self.sleep_until_locked(access, timeout);
            }
            if round < SPINS {
                (0..2 << round).for_each(|_| std::hint::spin_loop());
            } else {
                std::thread::yield_now();
            }
            round += 1;
        }
        Ok(())
    }

    /// Clears a word of an older generation, unless it has a writer that was at work.
    fn forget_parent(&self) -> Result<(), Refusal> {
        let free = free_word();
        let is_inherited = |word: u64| word & GENERATION != free;
        let clear =
            |word| (is_inherited(word) && word & (WRITER | PAUSED) != WRITER).then_some(free);
        match self.0.try_update(Acquire, Relaxed, clear) {
            Err(word) if is_inherited(word) => Err(Refusal::Abandoned),
            _ => Ok(()),
        }
    }

    /// Takes the lock unless it has a conflicting holder or any bit of `yield_to` set.
    fn try_lock(&self, access: Access, yield_to: u64) -> bool {
        let obstacles = access.conflicts() | yield_to;
        let take = |word| (word & obstacles == 0).then(|| word + access.share());
        self.0.try_update(Acquire, Relaxed, take).is_ok()
    }

    fn sleep_until_locked(&self, access: Access, timeout: Option<Duration>) -> Result<(), Refusal> {
        let start = Instant::now();
        let (mutex, condvar) = self.wait_queue();
        let mut queue = mutex.lock().unwrap_or_else(PoisonError::into_inner);
        let mut is_starving = false;
        let outcome = loop {
            // The bit is set before the attempt, so a holder that defeats the attempt will see it.
            self.0.fetch_or(SLEEPERS, Relaxed);
            if self.try_lock(access, if is_starving { 0 } else { STARVING }) {
                break Ok(());
            }
            let waited = start.elapsed();
            let remaining = timeout.unwrap_or(Duration::MAX).saturating_sub(waited);
            if remaining.is_zero() {
                break Err(Refusal::TimedOut);
            }
            if !is_starving && waited >= STARVATION {
                self.0.fetch_add(ONE_STARVING, Relaxed);
                is_starving = true;
                continue;
            }
            // A thread that only yields to starving ones may not be woken, so its sleep is short.
            let sleep = if is_starving { remaining } else { remaining.min(STARVATION) };
            queue = condvar.wait_timeout(queue, sleep).unwrap_or_else(PoisonError::into_inner).0;
        };
        if is_starving {
            self.0.fetch_sub(ONE_STARVING, Relaxed);
        }
        outcome
    }

    #[cold]
    fn wake_sleepers(&self) {
        let (mutex, condvar) = self.wait_queue();
        let queue = mutex.lock().unwrap_or_else(PoisonError::into_inner);
        self.0.fetch_and(!SLEEPERS, Relaxed);
        drop(queue);
        condvar.notify_all();
    }

    fn wait_queue(&self) -> &'static (Mutex<()>, Condvar) {
        static TABLE: PerProcess<[(Mutex<()>, Condvar); WAIT_QUEUES]> = PerProcess::new();
        let table = TABLE.get_or_init(|| array::from_fn(|_| Default::default()));
        &table[ptr::from_ref(self).addr() % WAIT_QUEUES]
    }
}
