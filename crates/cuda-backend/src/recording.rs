//! Recording what a thread queues as a CUDA graph, to replay it with one launch.
//!
//! While a thread records, its work goes to a stream that only captures it. Blocks then note no
//! uses. The recording lists them instead, keeps them allocated, and at each launch takes its place
//! among their uses as one piece of work.
//!
//! The host does none of its work in a replay, so that work must not depend on any element. Whatever
//! is about to show it one first calls [`interrupt`], which launches the part that there is and lets
//! the rest run as usual. The exception is a check of indices against their mirror: a replay repeats
//! those, and declines if one fails.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;

use anyhow::Result;
use cust::sys::{self, CUstreamCaptureMode};
use doppio_tensor::__private::{DeviceRecorder, Recording};
use doppio_tensor::Device;

use crate::activity::count;
use crate::driver::{Gpu, check_not_forked};
use crate::lease::{Lease, Mirror};
use crate::library::{Handle, checked};
use crate::settings::USES_GRAPHS;
use crate::stream::Work;

inventory::submit!(DeviceRecorder(record));

thread_local!(static CAPTURE: RefCell<Option<Capture>> = const { RefCell::new(None) });

/// A recording that is being made.
struct Capture {
    gpu: &'static Gpu,
    stream: sys::CUstream,
    /// By address.
    touched: BTreeMap<u64, Touched>,
    /// Device blocks that were freed meanwhile, which later steps of the graph may use again.
    spares: Vec<Arc<Lease>>,
    checks: Vec<Check>,
}

struct Touched {
    lease: Arc<Lease>,
    /// Whether the graph may read what the block held before it.
    is_input: bool,
    is_written: bool,
    /// An input's mirror, as it was then.
    mirror: Option<Mirror>,
}

/// A test that the mirror of an input must pass.
struct Check {
    input: Arc<Lease>,
    passes: Box<Test>,
}

type Test = dyn Fn(&[u8]) -> bool + Send + Sync;

fn with_capture<T>(visit: impl FnOnce(&mut Capture) -> T) -> Option<T> {
    CAPTURE.try_with(|capture| capture.borrow_mut().as_mut().map(visit)).ok().flatten()
}

/// The stream that takes this thread's work, if it is recording.
pub(crate) fn capturing_stream() -> Option<sys::CUstream> {
    with_capture(|capture| capture.stream)
}

/// Lists a use of a block, and says whether this thread is recording.
pub(crate) fn touch(lease: &Arc<Lease>, writes: bool) -> bool {
    let list = |capture: &mut Capture| {
        let first_use = || Touched {
            lease: Arc::clone(lease),
            is_input: !writes,
            is_written: false,
            mirror: lease.mirror().filter(|_| !writes),
        };
        capture.touched.entry(lease.address()).or_insert_with(first_use).is_written |= writes;
    };
    with_capture(list).is_some()
}

/// Offers a freed block to the rest of the recording. An input must keep its contents.
pub(crate) fn release(lease: &Arc<Lease>) {
    with_capture(|capture| {
        if capture.touched.get(&lease.address()).is_some_and(|touched| !touched.is_input) {
            capture.spares.push(Arc::clone(lease));
        }
    });
}

pub(crate) fn reuse(gpu: &Gpu, capacity: usize) -> Option<Arc<Lease>> {
    with_capture(|capture| {
        let fits = |spare: &Arc<Lease>| spare.capacity() == capacity && ptr::eq(spare.gpu, gpu);
        capture.spares.iter().rposition(fits).map(|found| capture.spares.swap_remove(found))
    })?
}

/// Has each replay repeat a test that `mirror` has passed, if it is that of an input. Any other was
/// uploaded by the recording itself, and stays as it is.
pub(crate) fn repeat_check(
    mirror: &Mirror,
    passes: impl Fn(&[u8]) -> bool + Send + Sync + 'static,
) {
    with_capture(|capture| {
        let is_origin = |touched: &&Touched| {
            touched.mirror.as_ref().is_some_and(|own| Arc::ptr_eq(own, mirror))
        };
        if let Some(origin) = capture.touched.values().find(is_origin) {
            capture
                .checks
                .push(Check { input: Arc::clone(&origin.lease), passes: Box::new(passes) });
        }
    });
}

/// Gives up any recording on this thread, and queues what it has so far.
pub(crate) fn interrupt() -> Result<()> {
    finish().map(drop)
}

/// Interrupts a recording that is for another device.
pub(crate) fn interrupt_unless_on(gpu: &Gpu) -> Result<()> {
    interrupt_if(|capture| !ptr::eq(capture.gpu, gpu))
}

/// Interrupts a recording that uses this block.
pub(crate) fn interrupt_if_using(lease: &Lease) -> Result<()> {
    interrupt_if(|capture| capture.touched.contains_key(&lease.address()))
}

fn interrupt_if(condition: impl FnOnce(&mut Capture) -> bool) -> Result<()> {
    if with_capture(condition) == Some(true) { interrupt() } else { Ok(()) }
}

fn record(
    device: Device,
    run: &mut dyn FnMut() -> Result<()>,
) -> Result<Option<Box<dyn Recording>>> {
    /// Ends the capture if `run` fails or unwinds.
    struct Ending;

    impl Drop for Ending {
        fn drop(&mut self) {
            _ = interrupt();
        }
    }

    let (Device::Cuda(number), true, None) = (device, *USES_GRAPHS, capturing_stream()) else {
        return run().map(|()| None);
    };
    begin(Gpu::open(number.into())?)?;
    let _ending = Ending;
    run()?;
    Ok(finish()?.map(|graph| Box::new(graph) as _))
}

fn begin(gpu: &'static Gpu) -> Result<()> {
    let work = Work::begin(gpu)?;
    let stream = work.stream.for_capture()?;
    // In this mode, the thread may still allocate, and wait for the events of other streams.
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the stream is valid, and only this thread uses it.
    unsafe { checked!(cuStreamBeginCapture_v2(stream, mode)) }?;
    let touched = BTreeMap::new();
    CAPTURE.set(Some(Capture { gpu, stream, touched, spares: Vec::new(), checks: Vec::new() }));
    Ok(())
}

/// Ends this thread's capture, if it has one, and launches the graph for the first time.
fn finish() -> Result<Option<Graph>> {
    let Ok(Some(capture)) = CAPTURE.try_with(RefCell::take) else { return Ok(None) };
    let Capture { gpu, stream, touched, checks, .. } = capture;
    let _current = gpu.enter()?;
    let mut graph = ptr::null_mut();
    let mut executable = ptr::null_mut();
    // SAFETY: this thread began the capture, and both results are writable. The executable form
    // does not need the graph that it was made from.
    unsafe {
        checked!(cuStreamEndCapture(stream, &mut graph))?;
        let outcome = checked!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
        _ = checked!(cuGraphDestroy(graph));
        outcome?;
    }
    let touched = touched.into_values().collect();
    let graph = Graph { gpu, executable: Handle(executable), touched, checks };
    graph.launch()?;
    Ok(Some(graph))
}

struct Graph {
    gpu: &'static Gpu,
    executable: Handle<sys::CUgraphExec_st>,
    touched: Vec<Touched>,
    checks: Vec<Check>,
}

impl Graph {
    fn launch(&self) -> Result<()> {
        let work = Work::begin(self.gpu)?;
        for Touched { lease, is_written, .. } in &self.touched {
            if *is_written { lease.written_by(&work) } else { lease.read_by(&work) }?;
        }
        // SAFETY: the graph reaches only the blocks above, which are kept and which `work` may use.
        Ok(unsafe { checked!(cuGraphLaunch(self.executable.0, work.handle())) }?)
    }
}

impl Recording for Graph {
    fn replay(&mut self) -> Result<bool> {
        let passes =
            |check: &Check| check.input.mirror().is_some_and(|bytes| (check.passes)(&bytes));
        if !self.checks.iter().all(passes) {
            return Ok(false);
        }
        count(|activity| &mut activity.replays);
        self.launch().map(|()| true)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(Ok(_current)) = check_not_forked().map(|()| self.gpu.enter()) {
            // SAFETY: it is valid, and the driver lets a launch that is under way finish.
            _ = unsafe { checked!(cuGraphExecDestroy(self.executable.0)) };
        }
    }
}
