//! Where a tensor lives, and the seam through which a back end provides memory there.

use std::any::Any;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};

use crate::DType;

/// A place that holds tensors. It parses from and prints as `cpu`, `pinned` or `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Ordinary host memory.
    #[default]
    Cpu,
    /// Page-locked host memory, which a GPU can read while the host does other work.
    Pinned,
    /// The memory of the CUDA device with this number.
    Cuda(u16),
}

impl Device {
    /// Whether host code can read memory on this device directly.
    #[inline]
    pub const fn is_host(self) -> bool {
        matches!(self, Self::Cpu | Self::Pinned)
    }

    /// Fails, saying what to do, unless this build and this machine have the device.
    pub fn check(self) -> Result<()> {
        if self == Self::Cpu { Ok(()) } else { self.allocate(0).map(drop) }
    }

    pub(crate) fn allocate(self, bytes: usize) -> Result<Box<dyn DeviceBuffer>> {
        match inventory::iter::<DeviceAllocator>().find(|allocator| (allocator.serves)(self)) {
            Some(allocator) => (allocator.allocate)(self, bytes),
            None => bail!(
                "this build has no `{self}` memory; build doppio with the `cuda` feature, or use `cpu`"
            ),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Pinned => f.write_str("pinned"),
            Self::Cuda(number) => write!(f, "cuda:{number}"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "pinned" => Ok(Self::Pinned),
            "cuda" | "gpu" => Ok(Self::Cuda(0)),
            other => other
                .strip_prefix("cuda:")
                .and_then(|number| number.parse().ok())
                .map(Self::Cuda)
                .with_context(|| {
                    format!("unknown device `{text}`; expected cpu, pinned, cuda or cuda:N")
                }),
        }
    }
}

/// Work could not be done on a device, but the host can do it. A net then runs it there.
#[derive(Clone, Debug)]
pub struct NeedsHost(String);

impl NeedsHost {
    /// An error that prints as `reason`.
    #[cold]
    pub fn because(reason: impl fmt::Display) -> Error {
        Self(reason.to_string()).into()
    }
}

impl fmt::Display for NeedsHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NeedsHost {}

/// Memory that a back end owns. Offsets and lengths are in bytes, and within the capacity.
pub trait DeviceBuffer: Any + Send + Sync {
    /// How many bytes it holds.
    fn capacity(&self) -> usize;

    /// Where it starts, which tells it from any other buffer that exists at the same time.
    fn address(&self) -> u64;

    /// Copies host bytes in.
    fn upload(&mut self, at: usize, source: &[u8]) -> Result<()>;

    /// Copies bytes out, once the work that writes them has finished.
    fn download(&self, at: usize, target: &mut [u8]) -> Result<()>;

    /// Copies `len` bytes from another buffer of the same back end.
    fn copy_from(
        &mut self,
        at: usize,
        source: &dyn DeviceBuffer,
        from: usize,
        len: usize,
    ) -> Result<()>;

    /// Is told that it now starts with these integers. It may keep a copy on the host, to check
    /// indices without waiting for the device.
    fn remember(&mut self, integers: &[u8]);

    /// Copies the first `len` elements of a view.
    fn copy_view(&mut self, dtype: DType, len: usize, source: DeviceView) -> Result<()>;

    /// Takes `len` elements from the second view where the first is true, and else from the third.
    fn choose(&mut self, dtype: DType, len: usize, views: [DeviceView; 3]) -> Result<()>;

    /// The whole buffer, aligned to 64 bytes, if the host can address it.
    fn host(&self) -> Option<&[u8]> {
        None
    }

    /// Like [`host`](Self::host), for writing.
    fn host_mut(&mut self) -> Option<&mut [u8]> {
        None
    }
}

/// Nested loops over the elements of a buffer.
#[derive(Clone, Copy)]
pub struct DeviceView<'a> {
    /// What holds them.
    pub buffer: &'a dyn DeviceBuffer,
    /// The position of the first.
    pub start: usize,
    /// The length and the stride of each loop, outermost first.
    pub axes: &'a [(usize, usize)],
}

type Allocate = fn(Device, usize) -> Result<Box<dyn DeviceBuffer>>;

/// A source of [`DeviceBuffer`]s. A back end registers one with `inventory::submit!`.
#[derive(Debug)]
pub struct DeviceAllocator {
    serves: fn(Device) -> bool,
    allocate: Allocate,
}

impl DeviceAllocator {
    /// An allocator for the devices that `serves` accepts.
    pub const fn new(serves: fn(Device) -> bool, allocate: Allocate) -> Self {
        Self { serves, allocate }
    }
}

inventory::collect!(DeviceAllocator);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_parse_as_they_print() {
        for device in [Device::Cpu, Device::Pinned, Device::Cuda(3)] {
            assert_eq!(device.to_string().parse::<Device>().unwrap(), device);
        }
        assert!("cuda:-1".parse::<Device>().is_err());
    }
}
