//! Waiting, counting and recycling, for a ring of records.
//!
//! The ring only offers attempts, which never block. A channel repeats them under a signal until
//! they succeed or the wait ends, and times those waits for the statistics. For a queue that
//! copies, it also keeps spent records as spares, so that a steady stream of batches allocates
//! nothing.

use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use doppio_blob::Blob;
use doppio_net::Wait;
use doppio_process::AtomicOrigin;
use doppio_process::sync::Mutex;
use doppio_tensor::Limit;
use smallvec::SmallVec;

use crate::meter::Meter;
use crate::ring::{Epoch, Outcome, Ring};
use crate::{Closed, ProducerFailed, QueueStats};

/// The most records that a queue may be made for: 2²⁶, or `DOPPIO_MAX_QUEUE_CAPACITY`.
pub static MAX_QUEUE_CAPACITY: Limit =
    Limit::new("DOPPIO_MAX_QUEUE_CAPACITY", 1 << 26, "records of capacity");

/// A producer gets back what its slot held a lap ago, as in Caffe2, up to this capacity.
const FIRST_SLOTS: usize = 256;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// Caffe2's blob queue.
    Swapping,
    /// Refuses every push once closed, and holds no more buffers than it has needed at once.
    Copying,
}

/// Empty until it is first used. Two fields fit in the slot's own cache lines.
pub(crate) type Record = SmallVec<[Blob; 2]>;

pub(crate) struct Channel {
    pub(crate) name: String,
    pub(crate) fields: usize,
    /// What waits are called when no operator has a name of its own for the queue.
    pub(crate) pushing: String,
    pub(crate) popping: String,
    pub(crate) ring: Ring<Record>,
    /// A forked child has a copy of the queue, but not the threads at its other end. It would wait
    /// for ever, repeat the parent's records, or push records that nobody gets. So it is refused.
    origin: AtomicOrigin,
    meter: Meter,
    /// For a queue that copies: spent records, the latest last. It is the likeliest to be cached.
    spares: Option<Mutex<Vec<Record>>>,
    scratch: Mutex<Vec<Vec<Record>>>,
}

/// The circumstances of one push or pop.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) epoch: Epoch,
    pub(crate) wait: Wait<'a>,
    pub(crate) reason: &'a str,
}

pub(crate) fn pushing(queue: &str) -> String {
    format!("enqueue to `{queue}`")
}

pub(crate) fn popping(queue: &str) -> String {
    format!("dequeue from `{queue}`")
}

impl Call<'_> {
    /// Fails with [`Closed`] unless the queue was still `usable`.
    #[inline]
    pub(crate) fn require(self, usable: bool) -> Result<()> {
        if usable { Ok(()) } else { Err(Closed).with_context(|| self.reason.to_owned()) }
    }

    #[inline]
    fn conclude(self, outcome: Outcome) -> Result<bool> {
        match outcome {
            Outcome::Done => Ok(true),
            Outcome::Closed => Ok(false),
            Outcome::Failed(failure) => Err(failure).with_context(|| self.reason.to_owned()),
        }
    }
}

impl Channel {
    pub(crate) fn new(name: &str, capacity: usize, fields: usize, kind: Kind) -> Result<Arc<Self>> {
        ensure!(capacity > 0, "a queue needs a capacity of at least 1");
        ensure!(fields > 0, "a queue needs at least one field");
        MAX_QUEUE_CAPACITY.check(capacity)?;
        Ok(Arc::new(Self {
            name: name.to_owned(),
            fields,
            pushing: pushing(name),
            popping: popping(name),
            ring: match kind {
                Kind::Swapping => Ring::new(capacity, FIRST_SLOTS, true),
                Kind::Copying => Ring::new(capacity, 1, false),
            },
            spares: matches!(kind, Kind::Copying).then(Mutex::default),
            origin: AtomicOrigin::default(),
            meter: Meter::default(),
            scratch: Mutex::default(),
        }))
    }

    pub(crate) fn stats(&self) -> QueueStats {
        self.meter.read(&self.name, &self.ring)
    }

    #[inline]
    pub(crate) fn call<'a>(&self, wait: Wait<'a>, reason: &'a str) -> Call<'a> {
        Call { epoch: self.ring.epoch(), wait, reason }
    }

    #[inline]
    pub(crate) fn check_fields(&self, found: usize) -> Result<()> {
        let Self { name, fields, .. } = self;
        ensure!(found == *fields, "queue `{name}`: expected {fields} fields, found {found}");
        Ok(())
    }

    pub(crate) fn close(&self, error: Option<Error>) {
        self.close_epoch(self.ring.epoch(), error);
    }

    pub(crate) fn close_epoch(&self, epoch: Epoch, error: Option<Error>) {
        self.ring.close(epoch, error.map(|error| ProducerFailed(Arc::new(error))));
    }

    /// Starts a new epoch, open and empty, that belongs to this process.
    pub(crate) fn reopen(&self) {
        self.ring.reopen();
        self.origin.adopt();
    }

    #[inline(always)]
    fn check_origin(&self, call: Call) -> Result<()> {
        let checked = self.origin.get().check("this queue");
        checked.map_err(|forked| Error::from(forked).context(call.reason.to_owned()))
    }

    /// The blobs of a record, made if it is new.
    #[inline]
    pub(crate) fn blobs_of<'a>(&self, record: &'a mut Record) -> &'a mut [Blob] {
        if record.is_empty() {
            record.resize_with(self.fields, Blob::default);
        }
        record
    }

    #[inline]
    pub(crate) fn try_push(
        &self,
        call: Call,
        exchange: impl FnOnce(&mut [Blob]),
    ) -> Option<Outcome> {
        self.try_push_whole(call, |record| exchange(self.blobs_of(record)))
    }

    #[inline]
    fn try_push_whole(&self, call: Call, exchange: impl FnOnce(&mut Record)) -> Option<Outcome> {
        self.ring.try_push(call.epoch, |record| {
            exchange(record);
            self.meter.count_push(record, &self.ring);
        })
    }

    #[inline]
    pub(crate) fn try_pop(
        &self,
        call: Call,
        exchange: impl FnOnce(&mut [Blob]),
    ) -> Option<Outcome> {
        self.ring.try_pop(call.epoch, |record| {
            exchange(record);
            self.keep_spare(record);
        })
    }

    #[inline]
    fn keep_spare(&self, record: &mut Record) {
        if let Some(spares) = self.spares.as_ref().filter(|_| !record.is_empty()) {
            let mut spares = spares.lock();
            // Bounded, since an enqueue operator brings its own buffers and takes none.
            if spares.len() < self.ring.capacity() + 2 {
                spares.push(std::mem::take(record));
            }
        }
    }

    /// Repeats a [`try_push`](Self::try_push) as room appears. `false` means closed.
    #[inline]
    pub(crate) fn push(
        &self,
        call: Call,
        mut attempt: impl FnMut() -> Option<Outcome>,
    ) -> Result<bool> {
        self.check_origin(call)?;
        let wait = |attempt| self.ring.has_room.wait_for(call.wait, call.reason, attempt);
        call.conclude(attempt().map_or_else(|| self.meter.producers.time(|| wait(attempt)), Ok)?)
    }

    /// Repeats a [`try_pop`](Self::try_pop) as records appear. `false` means closed and empty.
    #[inline]
    pub(crate) fn pop(
        &self,
        call: Call,
        mut attempt: impl FnMut() -> Option<Outcome>,
    ) -> Result<bool> {
        self.check_origin(call)?;
        let wait = |attempt| self.ring.has_values.wait_for(call.wait, call.reason, attempt);
        call.conclude(attempt().map_or_else(|| self.meter.consumers.time(|| wait(attempt)), Ok)?)
    }

    pub(crate) fn pop_with(
        &self,
        call: Call,
        mut exchange: impl FnMut(&mut [Blob]),
    ) -> Result<bool> {
        self.pop(call, || self.try_pop(call, &mut exchange))
    }

    /// Pushes a record that `fill` writes, outside any lock, into recycled buffers.
    pub(crate) fn push_copy(
        &self,
        call: Call,
        fill: impl FnOnce(&mut [Blob]) -> Result<()>,
    ) -> Result<()> {
        let spare = self.spares.as_ref().and_then(|spares| spares.lock().pop());
        let mut record = spare.unwrap_or_default();
        let pushed = fill(self.blobs_of(&mut record)).and_then(|()| {
            self.push(call, || self.try_push_whole(call, |slot| std::mem::swap(slot, &mut record)))
        });
        self.keep_spare(&mut record);
        call.require(pushed?)
    }

    /// Pops `count` records, or fewer at the end, for `merge` to read; and says how many.
    ///
    /// If the wait or `merge` fails, the records go back into the queue.
    pub(crate) fn pop_many(
        &self,
        call: Call,
        count: usize,
        merge: impl FnOnce(&[Record]) -> Result<()>,
    ) -> Result<usize> {
        let mut records = self.scratch.lock().pop().unwrap_or_default();
        let mut taken = 0;
        let mut gather = || {
            while taken < count {
                records.resize_with(records.len().max(taken + 1), Record::new);
                let record = self.blobs_of(&mut records[taken]);
                match self.pop_with(call, |slot| slot.swap_with_slice(record)) {
                    Ok(true) => taken += 1,
                    Ok(false) => break,
                    // The records come first; the next call gets the failure.
                    Err(error) if taken > 0 && error.is::<ProducerFailed>() => break,
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        };
        let outcome =
            gather().and_then(|()| if taken > 0 { merge(&records[..taken]) } else { Ok(()) });
        if outcome.is_err() {
            self.ring.put_back(call.epoch, &mut records[..taken]);
        }
        self.scratch.lock().push(records);
        outcome.map(|()| taken)
    }
}
