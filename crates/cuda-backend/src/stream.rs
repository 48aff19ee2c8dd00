//! A stream for each thread, and waiting for what another has queued.
//!
//! A stream numbers the pieces of work that it is given, and a [`Ticket`] names one of them. CUDA
//! events are recorded only when somebody must wait for a ticket, and one event serves all the
//! tickets before it. So work that stays on one stream costs no event at all.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use anyhow::Result;
use cust::sys::{self, CUevent_flags, CUresult, CUstream_flags};
use doppio_process::sync::Mutex;

use crate::driver::{Gpu, Handle, MAX_DEVICES, check_not_forked, checked};

/// How many events a stream keeps before it records over the oldest.
const MARKS: usize = 32;

/// Its pieces of [`Work`] are numbered from 1, and finish in that order.
pub(crate) struct Stream {
    pub(crate) gpu: &'static Gpu,
    handle: Handle<sys::CUstream_st>,
    /// Unique among the streams of all devices.
    pub(crate) id: usize,
    /// How many pieces of work are begun and not ended. Those within another count as part of it.
    depth: AtomicUsize,
    /// The last piece that is wholly queued.
    queued: AtomicU64,
    /// The last piece that the host has seen finish.
    finished: AtomicU64,
    /// Events, oldest first, each with the last piece before it.
    marks: Mutex<VecDeque<(u64, Handle<sys::CUevent_st>)>>,
    /// For each other stream, the last of its pieces that this one already waits for.
    awaited: Mutex<Vec<u64>>,
}

/// For each device, the streams of threads that have ended.
static IDLE: [Mutex<Vec<&Stream>>; MAX_DEVICES] = [const { Mutex::new(Vec::new()) }; _];

/// A thread's streams, which other threads take over when it ends.
#[derive(Default)]
struct Leases(Vec<&'static Stream>);

impl Drop for Leases {
    fn drop(&mut self) {
        self.0.iter().for_each(|stream| IDLE[stream.gpu.number].lock().push(stream));
    }
}

thread_local!(static LEASES: RefCell<Leases> = RefCell::default());

impl Stream {
    fn of_this_thread(gpu: &'static Gpu) -> Result<&'static Self> {
        LEASES.try_with(|leases| {
            let Leases(streams) = &mut *leases.borrow_mut();
            if let Some(stream) = streams.iter().find(|stream| ptr::eq(stream.gpu, gpu)) {
                return Ok(*stream);
            }
            let idle = IDLE[gpu.number].lock().pop();
            let stream = idle.map_or_else(|| Self::create(gpu), Ok)?;
            streams.push(stream);
            Ok(stream)
        })?
    }

    fn create(gpu: &'static Gpu) -> Result<&'static Self> {
        static CREATED: AtomicUsize = AtomicUsize::new(0);
        gpu.bind()?;
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` is writable.
        unsafe {
            checked!(cuStreamCreate(&mut handle, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))
        }?;
        Ok(Box::leak(Box::new(Self {
            gpu,
            handle: Handle(handle),
            id: CREATED.fetch_add(1, Ordering::Relaxed),
            depth: AtomicUsize::new(0),
            queued: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            marks: Mutex::default(),
            awaited: Mutex::default(),
        })))
    }

    /// The driver's handle, with its device made current.
    pub(crate) fn bound(&self) -> Result<sys::CUstream> {
        self.gpu.bind()?;
        Ok(self.handle.0)
    }
}

/// Calls that a thread is queuing on its stream. They are one piece of work when this is dropped.
pub(crate) struct Work {
    pub(crate) stream: &'static Stream,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Work {
    pub(crate) fn begin(gpu: &'static Gpu) -> Result<Self> {
        check_not_forked()?;
        let stream = Stream::of_this_thread(gpu)?;
        stream.depth.fetch_add(1, Ordering::Relaxed);
        Ok(Self { stream, stays_on_its_thread: PhantomData })
    }

    pub(crate) fn ticket(&self) -> Ticket {
        Ticket { stream: self.stream, number: self.stream.queued.load(Ordering::Relaxed) + 1 }
    }

    /// Has what is queued from now on wait for `earlier`. The host does not wait.
    pub(crate) fn follow(&self, earlier: Ticket) -> Result<()> {
        let other = earlier.stream;
        if ptr::eq(other, self.stream) || earlier.is_seen_finished() {
            return Ok(());
        }
        let mut awaited = self.stream.awaited.lock();
        if awaited.len() <= other.id {
            awaited.resize(other.id + 1, 0);
        }
        if awaited[other.id] < earlier.number {
            let (covered, event) = earlier.mark()?;
            // SAFETY: both handles are valid.
            unsafe { checked!(cuStreamWaitEvent(self.stream.bound()?, event, 0)) }?;
            awaited[other.id] = covered;
        }
        Ok(())
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if self.stream.depth.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.stream.queued.fetch_add(1, Ordering::Release);
        }
    }
}

/// Names a piece of work, so that it can be waited for.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    stream: &'static Stream,
    number: u64,
}

impl Ticket {
    pub(crate) fn shares_stream(self, other: Self) -> bool {
        ptr::eq(self.stream, other.stream)
    }

    fn is_seen_finished(self) -> bool {
        self.stream.finished.load(Ordering::Acquire) >= self.number
    }

    fn existing_mark(self) -> Option<(u64, sys::CUevent)> {
        let marks = self.stream.marks.lock();
        marks.iter().find(|(last, _)| *last >= self.number).map(|(last, event)| (*last, event.0))
    }

    /// An event that follows this work, and the last whole piece before that event.
    ///
    /// Should the event be recorded again meanwhile, waiting for it only takes longer.
    pub(crate) fn mark(self) -> Result<(u64, sys::CUevent)> {
        if let Some(mark) = self.existing_mark() {
            return Ok(mark);
        }
        let stream = self.stream.bound()?;
        let mut marks = self.stream.marks.lock();
        let mut event = ptr::null_mut();
        match (marks.len() == MARKS).then(|| marks.pop_front()).flatten() {
            Some((_, oldest)) => event = oldest.0,
            // SAFETY: `event` is writable.
            None => unsafe {
                checked!(cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))
            }?,
        }
        let last = self.stream.queued.load(Ordering::Acquire);
        // SAFETY: both handles are valid, and of one context.
        unsafe { checked!(cuEventRecord(event, stream)) }?;
        marks.push_back((last, Handle(event)));
        Ok((last, event))
    }

    /// Whether it is known to have finished, without waiting.
    pub(crate) fn has_finished(self) -> Result<bool> {
        if self.is_seen_finished() {
            return Ok(true);
        }
        let Some((covered, event)) = self.existing_mark() else { return Ok(false) };
        self.stream.gpu.bind()?;
        // SAFETY: the event is valid.
        match unsafe { checked!(cuEventQuery(event)) } {
            Err(error) if error.code == CUresult::CUDA_ERROR_NOT_READY => return Ok(false),
            outcome => outcome?,
        }
        self.stream.finished.fetch_max(covered, Ordering::Release);
        Ok(true)
    }

    /// Blocks the thread until it has finished.
    pub(crate) fn wait(self) -> Result<()> {
        if !self.is_seen_finished() {
            let (covered, event) = self.mark()?;
            self.stream.gpu.bind()?;
            // SAFETY: the event is valid.
            unsafe { checked!(cuEventSynchronize(event)) }?;
            self.stream.finished.fetch_max(covered, Ordering::Release);
        }
        Ok(())
    }
}
