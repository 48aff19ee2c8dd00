//! The bounded FIFO under every queue.
//!
//! Producers share one lock and consumers another, so the two sides meet only at a slot and, now
//! and then, at each other's count. Values are exchanged with a slot's, never moved in or out, so
//! buffers circulate. Locks are taken in the order tail, head, slot.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;
use doppio_net::Signal;

use crate::error::ProducerFailed;
use crate::sync::{AtomicU64, Mutex};

pub(crate) struct Ring<T> {
    capacity: usize,
    /// Caffe2's blob queue takes records after it is closed, while it has room.
    fills_after_close: bool,
    /// Goes up by one at each close and each reopening, so it is odd while closed.
    phase: AtomicU64,
    failure: Mutex<Option<ProducerFailed>>,
    pub(crate) has_room: Signal,
    pub(crate) has_values: Signal,
    tail: CachePadded<Mutex<End<T>>>,
    head: CachePadded<Mutex<End<T>>>,
    pushed: CachePadded<AtomicU64>,
    popped: CachePadded<AtomicU64>,
}

struct End<T> {
    slots: Arc<[CachePadded<Mutex<T>>]>,
    next: usize,
    /// How many slots this side is known to be able to use, without a look at the other's count.
    usable: usize,
}

/// The time from one opening of a ring to the next. To a call that began in an earlier epoch the
/// ring is closed, even if the call slept through the moment when it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

/// How an attempt ended, if it need not be repeated.
#[derive(Debug)]
pub(crate) enum Outcome {
    Done,
    Closed,
    Failed(ProducerFailed),
}

impl<T: Default> Ring<T> {
    /// It starts with `slots` slots, and doubles them whenever they are all in use.
    pub(crate) fn new(capacity: usize, slots: usize, fills_after_close: bool) -> Self {
        let slots: Arc<[_]> = (0..slots.clamp(1, capacity)).map(|_| Default::default()).collect();
        let end = || Mutex::new(End { slots: Arc::clone(&slots), next: 0, usable: 0 }).into();
        Self {
            capacity,
            fills_after_close,
            phase: AtomicU64::new(0),
            failure: Mutex::new(None),
            has_room: Signal::default(),
            has_values: Signal::default(),
            tail: end(),
            head: end(),
            pushed: Default::default(),
            popped: Default::default(),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn len(&self) -> usize {
        let popped = self.popped();
        self.pushed.load(SeqCst).saturating_sub(popped) as usize
    }

    pub(crate) fn popped(&self) -> u64 {
        self.popped.load(SeqCst)
    }

    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.phase.load(SeqCst) & !1)
    }

    #[inline]
    pub(crate) fn is_closed(&self, epoch: Epoch) -> bool {
        self.phase.load(SeqCst) != epoch.0
    }

    /// Has `exchange` fill the next slot. `None` means full.
    #[inline]
    pub(crate) fn try_push(&self, epoch: Epoch, exchange: impl FnOnce(&mut T)) -> Option<Outcome> {
        let mut tail = self.tail.lock();
        let closed = self.is_closed(epoch);
        if closed && !self.fills_after_close {
            return Some(Outcome::Closed);
        }
        if tail.usable == 0 {
            let len = self.len();
            if len >= self.capacity {
                return closed.then_some(Outcome::Closed);
            }
            if len == tail.slots.len() {
                self.rebuild(&mut tail, &mut self.head.lock(), &mut [], self.capacity.min(2 * len));
            }
            tail.usable = tail.slots.len().min(self.capacity) - len;
        }
        tail.advance(&self.pushed, exchange);
        drop(tail);
        self.has_values.notify_one();
        Some(Outcome::Done)
    }

    /// Has `exchange` empty the oldest slot. `None` means empty.
    #[inline]
    pub(crate) fn try_pop(&self, epoch: Epoch, exchange: impl FnOnce(&mut T)) -> Option<Outcome> {
        let mut head = self.head.lock();
        if self.epoch() != epoch {
            return Some(Outcome::Closed);
        }
        if head.usable == 0 {
            // In this order, or a value that arrives just before the close would be missed.
            let closed = self.is_closed(epoch);
            head.usable = self.len();
            if head.usable == 0 {
                return closed
                    .then(|| self.failure.lock().clone().map_or(Outcome::Closed, Outcome::Failed));
            }
        }
        head.advance(&self.popped, exchange);
        drop(head);
        self.has_room.notify_one();
        Some(Outcome::Done)
    }

    /// Undoes the pops that gave `values`, even if that overfills the ring for a while.
    pub(crate) fn put_back(&self, epoch: Epoch, values: &mut [T]) {
        let mut tail = self.tail.lock();
        let mut head = self.head.lock();
        if self.epoch() == epoch && !values.is_empty() {
            let slots = tail.slots.len().max(self.len() + values.len());
            self.rebuild(&mut tail, &mut head, values, slots);
            self.popped.fetch_sub(values.len() as u64, SeqCst);
            self.has_values.notify_all();
        }
    }

    /// Moves `front`, and then the old slots from the oldest on, into `count` new slots.
    #[cold]
    fn rebuild(&self, tail: &mut End<T>, head: &mut End<T>, front: &mut [T], count: usize) {
        let next = front.len() + self.len();
        let (newer, older) = head.slots.split_at(head.next);
        let old = older.iter().chain(newer).map(|slot| std::mem::take(&mut *slot.lock()));
        let values = front.iter_mut().map(std::mem::take).chain(old);
        let values = values.chain(std::iter::repeat_with(T::default)).take(count);
        let slots: Arc<[_]> = values.map(|value| Mutex::new(value).into()).collect();
        *tail = End { slots: Arc::clone(&slots), next: next % count, usable: 0 };
        *head = End { slots, next: 0, usable: 0 };
    }

    /// Does nothing if that epoch is closed already.
    pub(crate) fn close(&self, epoch: Epoch, failure: Option<ProducerFailed>) {
        let _no_push_in_flight = self.tail.lock();
        if !self.is_closed(epoch) {
            *self.failure.lock() = failure;
            self.enter_phase(epoch.0 + 1);
        }
    }

    /// Starts a new epoch, open and empty.
    pub(crate) fn reopen(&self) {
        let mut tail = self.tail.lock();
        let mut head = self.head.lock();
        tail.next = head.next;
        tail.usable = 0;
        head.usable = 0;
        self.pushed.store(self.popped(), SeqCst);
        *self.failure.lock() = None;
        self.enter_phase(self.epoch().0 + 2);
    }

    fn enter_phase(&self, phase: u64) {
        self.phase.store(phase, SeqCst);
        self.has_room.notify_all();
        self.has_values.notify_all();
    }
}

impl<T> End<T> {
    #[inline]
    fn advance(&mut self, count: &AtomicU64, exchange: impl FnOnce(&mut T)) {
        exchange(&mut self.slots[self.next].lock());
        self.next = if self.next + 1 == self.slots.len() { 0 } else { self.next + 1 };
        self.usable -= 1;
        count.fetch_add(1, SeqCst);
    }
}
