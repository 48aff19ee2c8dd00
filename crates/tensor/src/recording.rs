//! The seam through which a back end records a device's work, to repeat it without the host.

use anyhow::Result;

use crate::Device;

/// Work on a device, which reads and writes the same buffers each time.
pub trait Recording: Send + Sync {
    /// Queues it again, unless an input would now fail a check. Says whether it did.
    fn replay(&mut self) -> Result<bool>;
}

type Record = fn(Device, &mut dyn FnMut() -> Result<()>) -> Result<Option<Box<dyn Recording>>>;

/// A back end's way to [`record`], which it registers with `inventory::submit!`.
#[derive(Debug)]
pub struct DeviceRecorder(pub Record);

inventory::collect!(DeviceRecorder);

/// Calls `run`, and gives a recording of what this thread queued on `device` meanwhile. There is
/// none if the host read from the device, or the back end does not record.
pub fn record(
    device: Device,
    run: &mut dyn FnMut() -> Result<()>,
) -> Result<Option<Box<dyn Recording>>> {
    match inventory::iter::<DeviceRecorder>().next() {
        Some(DeviceRecorder(record)) => record(device, run),
        None => run().map(|()| None),
    }
}
