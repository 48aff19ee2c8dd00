//! A stream for each thread, and waiting for what another has queued.
//!
//! A stream numbers the pieces of work that it is given, and a [`Ticket`] names one of them. CUDA
//! events are recorded only when somebody must wait for a ticket, and one event serves all the
//! tickets before it. So work that stays on one stream costs no event at all.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use anyhow::Result;
use cust::sys::{self, CUevent_flags, CUresult, CUstream_flags};
use doppio_process::sync::Mutex;

use crate::activity::count;
use crate::driver::{Current, Gpu, MAX_DEVICES, check_not_forked};
use crate::library::{Handle, checked};
use crate::{dnn, recording};

/// How many events a stream keeps before it records over the oldest.
const MARKS: usize = 32;

/// Its pieces of [`Work`] are numbered from 1, and finish in that order.
pub(crate) struct Stream {
    pub(crate) gpu: &'static Gpu,
    handle: Handle<sys::CUstream_st>,
    /// Takes its place while its thread records, as other threads may add events to it at any time.
    for_capture: OnceLock<Handle<sys::CUstream_st>>,
    /// The libraries' contexts, once it has needed them.
    pub(crate) cublas: Mutex<Option<Handle<c_void>>>,
    pub(crate) cudnn: Mutex<Option<dnn::Context>>,
    /// Unique among the streams of all devices.
    id: usize,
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
        Ok(Box::leak(Box::new(Self {
            gpu,
            handle: new_handle(gpu)?,
            for_capture: OnceLock::new(),
            cublas: Mutex::default(),
            cudnn: Mutex::default(),
            id: CREATED.fetch_add(1, Ordering::Relaxed),
            depth: AtomicUsize::new(0),
            queued: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            marks: Mutex::default(),
            awaited: Mutex::default(),
        })))
    }

    pub(crate) fn for_capture(&self) -> Result<sys::CUstream> {
        if let Some(handle) = self.for_capture.get() {
            return Ok(handle.0);
        }
        let handle = new_handle(self.gpu)?;
        Ok(self.for_capture.get_or_init(|| handle).0)
    }
}

fn new_handle(gpu: &Gpu) -> Result<Handle<sys::CUstream_st>> {
    let _current = gpu.enter()?;
    let mut handle = ptr::null_mut();
    // SAFETY: `handle` is writable.
    unsafe {
        checked!(cuStreamCreate(&mut handle, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))
    }?;
    Ok(Handle(handle))
}

/// Calls that a thread is queuing on its stream. They are one piece of work when this is dropped.
/// Until then, the stream's device is current.
pub(crate) struct Work {
    pub(crate) stream: &'static Stream,
    _current: Current,
}

impl Work {
    pub(crate) fn begin(gpu: &'static Gpu) -> Result<Self> {
        check_not_forked()?;
        recording::interrupt_unless_on(gpu)?;
        let stream = Stream::of_this_thread(gpu)?;
        let current = gpu.enter()?;
        stream.depth.fetch_add(1, Ordering::Relaxed);
        Ok(Self { stream, _current: current })
    }

    /// Where the next call is to be queued.
    pub(crate) fn handle(&self) -> sys::CUstream {
        recording::capturing_stream().unwrap_or(self.stream.handle.0)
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
            unsafe { checked!(cuStreamWaitEvent(self.stream.handle.0, event, 0)) }?;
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
        let _current = self.stream.gpu.enter()?;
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
        unsafe { checked!(cuEventRecord(event, self.stream.handle.0)) }?;
        marks.push_back((last, Handle(event)));
        Ok((last, event))
    }

    /// Whether it is known to have finished, without waiting.
    pub(crate) fn has_finished(self) -> Result<bool> {
        if self.is_seen_finished() {
            return Ok(true);
        }
        let Some((covered, event)) = self.existing_mark() else { return Ok(false) };
        let _current = self.stream.gpu.enter()?;
        // SAFETY: the event is valid.
        match unsafe { checked!(cuEventQuery(event)) } {
            Err(error) if error.is(CUresult::CUDA_ERROR_NOT_READY) => return Ok(false),
            outcome => outcome?,
        }
        self.stream.finished.fetch_max(covered, Ordering::Release);
        Ok(true)
    }

    /// Blocks the thread until it has finished.
    pub(crate) fn wait(self) -> Result<()> {
        if !self.is_seen_finished() {
            let (covered, event) = self.mark()?;
            let _current = self.stream.gpu.enter()?;
            count(|activity| &mut activity.waits);
            // SAFETY: the event is valid.
            unsafe { checked!(cuEventSynchronize(event)) }?;
            self.stream.finished.fetch_max(covered, Ordering::Release);
        }
        Ok(())
    }
}
