//! Reading a tensor that may be on a device.

use std::borrow::Cow;

use anyhow::Result;
use doppio_tensor::{Device, Tensor};

/// The tensor itself if the host can read it, and otherwise a copy.
#[inline]
pub(crate) fn readable(tensor: &Tensor) -> Result<Cow<'_, Tensor>> {
    if tensor.device().is_host() {
        Ok(Cow::Borrowed(tensor))
    } else {
        tensor.to_device(Device::Cpu).map(Cow::Owned)
    }
}
