use std::sync::Arc;

use shuttle::thread::{self, JoinHandle};

use crate::explore;
use crate::ring::{Epoch, Outcome, Ring};
use crate::wait::{CancelToken, Wait};

/// One thread's view of a ring.
#[derive(Clone)]
struct Side {
    ring: Arc<Ring<u32>>,
    epoch: Epoch,
    cancel: CancelToken,
}

impl Side {
    fn new(capacity: usize) -> Self {
        let ring = Arc::new(Ring::new(capacity, 1, false));
        Self { epoch: ring.epoch(), ring, cancel: CancelToken::never() }
    }

    fn watching(&self, cancel: CancelToken) -> Self {
        Self { cancel, ..self.clone() }
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let side = self.clone();
        thread::spawn(move || work(side))
    }

    fn push(&self, value: u32) -> bool {
        let attempt = || self.ring.try_push(self.epoch, |slot| *slot = value);
        let outcome = self.ring.has_room.wait_for(Wait::until_cancelled(&self.cancel), "", attempt);
        matches!(outcome, Ok(Outcome::Done))
    }

    fn pop(&self) -> Option<u32> {
        let mut value = None;
        let attempt = || self.ring.try_pop(self.epoch, |slot| value = Some(std::mem::take(slot)));
        self.ring.has_values.wait_for(Wait::until_cancelled(&self.cancel), "", attempt).ok()?;
        value
    }

    fn drain(self) -> Vec<u32> {
        std::iter::from_fn(|| self.pop()).collect()
    }

    fn close(&self) {
        self.ring.close(self.epoch, None);
    }
}

fn sorted<const N: usize>(threads: [JoinHandle<impl IntoIterator<Item = u32>>; N]) -> Vec<u32> {
    let mut values: Vec<_> =
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
    values.sort_unstable();
    values
}

#[test]
fn order_is_kept_while_the_ring_grows_and_wraps() {
    explore(|| {
        let side = Side::new(3);
        let consumer = side.spawn(Side::drain);
        assert!((1..=5).all(|value| side.push(value)));
        side.close();
        assert_eq!(consumer.join().unwrap(), [1, 2, 3, 4, 5]);
    });
}

/// Nothing closes the ring, so a lost wake-up shows as a deadlock.
#[test]
fn every_sleeper_is_woken_when_its_turn_comes() {
    let scenario = |capacity| {
        let side = Side::new(capacity);
        let consumers = [(); 3].map(|()| side.spawn(|side| side.pop()));
        let producers =
            [1, 2, 3].map(|value| side.spawn(move |side| side.push(value).then_some(value)));
        assert_eq!([sorted(producers), sorted(consumers)], [[1, 2, 3]; 2]);
    };
    explore(move || scenario(1));
    explore(move || scenario(3));
}

#[test]
fn a_close_loses_no_accepted_value() {
    explore(|| {
        let side = Side::new(2);
        let producers = [[1, 2], [3, 4]].map(|values| {
            side.spawn(move |side| {
                Vec::from_iter(values.into_iter().filter(|&value| side.push(value)))
            })
        });
        let (consumer, closer) = (side.spawn(Side::drain), side.spawn(|side| side.close()));
        closer.join().unwrap();
        assert_eq!(sorted(producers), sorted([consumer]));
    });
}

#[test]
fn cancelling_an_ancestor_ends_waits_on_both_sides() {
    explore(|| {
        let (root, empty, full) = (CancelToken::new(), Side::new(1), Side::new(1));
        let parent = root.child();
        assert!(full.push(1));
        let consumer = empty.watching(parent.child()).spawn(|side| side.pop());
        let producer = full.watching(parent.clone()).spawn(|side| side.push(2));
        parent.cancel();
        assert_eq!((consumer.join().unwrap(), producer.join().unwrap()), (None, false));
        assert_eq!((full.pop(), root.is_cancelled()), (Some(1), false));
    });
}

#[test]
fn a_cancelled_consumer_passes_its_wake_up_on() {
    explore(|| {
        let (side, cancel) = (Side::new(1), CancelToken::new());
        let quitter = side.watching(cancel.clone()).spawn(|side| side.pop());
        let stayer = side.spawn(|side| side.pop());
        let canceller = thread::spawn(move || cancel.cancel());
        assert!(side.push(1));
        canceller.join().unwrap();
        if quitter.join().unwrap().is_some() {
            assert!(side.push(1));
        }
        assert_eq!(stayer.join().unwrap(), Some(1));
    });
}

#[test]
fn values_that_are_put_back_come_first() {
    explore(|| {
        let side = Side::new(2);
        let producer = side.spawn(|side| {
            assert!((1..=4).all(|value| side.push(value)));
            side.close();
        });
        side.ring.put_back(side.epoch, &mut [side.pop().unwrap(), side.pop().unwrap()]);
        assert_eq!(side.drain(), [1, 2, 3, 4]);
        producer.join().unwrap();
    });
}

#[test]
fn nothing_crosses_from_one_epoch_into_the_next() {
    explore(|| {
        let old = Side::new(1);
        let producer = old.spawn(|side| {
            (1..=3).all(|value| side.push(value));
            side.close();
        });
        let consumer = old.spawn(Side::drain);
        old.ring.reopen();
        let new = Side { epoch: old.ring.epoch(), ..old };
        assert!(new.push(9));
        producer.join().unwrap();
        assert!(!consumer.join().unwrap().contains(&9) && !new.ring.is_closed(new.epoch));
        new.close();
        assert_eq!(new.drain(), [9]);
    });
}
