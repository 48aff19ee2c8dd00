//! Copies between tensors of any type, on any devices.

use anyhow::{Result, bail, ensure};

use crate::device::DeviceBuffer;
use crate::storage::Storage;
use crate::{DType, Device, MAX_TENSOR_BYTES, Tensor, element_count};

impl Tensor {
    /// A copy on `device`.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        let mut copy = Self::default();
        copy.copy_on(device, self)?;
        Ok(copy)
    }

    /// Becomes a copy of `source`, staying on its own device and reusing its own memory.
    pub fn copy_from(&mut self, source: &Self) -> Result<()> {
        self.copy_on(self.device, source)
    }

    /// Becomes a copy of `source` on `device`, reusing its own memory if that is already there.
    pub fn copy_on(&mut self, device: Device, source: &Self) -> Result<()> {
        self.resize_on(device, source.dtype, &source.shape)?;
        self.offsets.clone_from(&source.offsets);
        self.copy_range(0, source, 0, source.len)
    }

    /// Overwrites `len` elements starting at `at` with those of `source` starting at `from`.
    #[inline]
    pub fn copy_range(&mut self, at: usize, source: &Self, from: usize, len: usize) -> Result<()> {
        source.dtype.check_one_of(&[self.dtype])?;
        ensure!(
            at.saturating_add(len) <= self.len && from.saturating_add(len) <= source.len,
            "cannot copy {len} elements from position {from} of {source} to position {at} of {self}"
        );
        self.derived.invalidate();
        copy(self.dtype, &mut self.storage, at, &source.storage, from, len)
    }

    /// Adds the rows of `source` after its own, along axis 0, growing geometrically.
    ///
    /// Sequence offsets are dropped.
    pub fn append(&mut self, source: &Self) -> Result<()> {
        ensure!(
            self.dtype == source.dtype
                && self.rank() > 0
                && self.shape.get(1..) == source.shape.get(1..),
            "cannot append {source} to {self}: the types and all dimensions after the first must agree"
        );
        let mut shape = self.shape.clone();
        shape[0] = shape[0].saturating_add(source.shape[0]);
        let len = element_count(&shape)?;
        if !self.storage.fits(self.dtype, len) {
            let roomy = self.len.saturating_mul(2).min(MAX_TENSOR_BYTES.get()? / self.dtype.size());
            let mut grown = Storage::allocate(self.device, self.dtype, len.max(roomy))?;
            copy(self.dtype, &mut grown, 0, &self.storage, 0, self.len)?;
            self.storage = grown;
        }
        copy(self.dtype, &mut self.storage, self.len, &source.storage, 0, source.len)?;
        self.len = len;
        self.offsets.clear();
        self.set_shape(&shape);
        Ok(())
    }
}

#[inline]
fn copy(
    dtype: DType,
    target: &mut Storage,
    at: usize,
    source: &Storage,
    from: usize,
    len: usize,
) -> Result<()> {
    if let (Some(target), Some(source)) = (target.strings_mut(), source.strings()) {
        target[at..][..len].clone_from_slice(&source[from..][..len]);
        return Ok(());
    }
    let [at, from, len] = [at, from, len].map(|elements| elements * dtype.size());
    target.make_writable()?;
    match (target, source) {
        (Storage::Host(target), Storage::Device(source)) => {
            source.download(from, &mut target.as_mut_slice()[at..][..len])
        }
        (Storage::Device(target), Storage::Device(source)) => {
            target.copy_from(at, &**source, from, len)
        }
        (target, source) => match (target, source.host()) {
            (Storage::Host(target), Some(source)) => {
                target.as_mut_slice()[at..][..len].copy_from_slice(&source[from..][..len]);
                Ok(())
            }
            (Storage::Device(target), Some(source)) => {
                upload(dtype, &mut **target, at, &source[from..][..len])
            }
            _ => bail!("cannot copy between strings and numbers"),
        },
    }
}

pub(crate) fn upload(
    dtype: DType,
    target: &mut dyn DeviceBuffer,
    at: usize,
    bytes: &[u8],
) -> Result<()> {
    target.upload(at, bytes)?;
    if at == 0 && matches!(dtype, DType::I32 | DType::I64) {
        target.remember(bytes);
    }
    Ok(())
}

/// A tensor that shares its memory goes on sharing it. Any other is copied.
///
/// Panics if memory runs out; [`Tensor::to_device`] returns an error instead.
impl Clone for Tensor {
    fn clone(&self) -> Self {
        if let Storage::Shared(bytes) = &self.storage {
            return self.with_storage(Storage::Shared(bytes.clone()));
        }
        let storage = Storage::allocate_any_size(self.device, self.dtype, self.len);
        let storage = storage.and_then(|mut storage| {
            copy(self.dtype, &mut storage, 0, &self.storage, 0, self.len)?;
            Ok(storage)
        });
        self.with_storage(storage.expect("there is memory for a copy of the tensor"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ByteString;

    #[test]
    fn appending_keeps_rows_and_rarely_allocates() {
        let mut all = Tensor::zeros(DType::I32, &[0, 2]).unwrap();
        let mut capacities = Vec::new();
        for row in 0..1000 {
            all.append(&Tensor::from_slice(&[1, 2], &[2 * row, 2 * row + 1]).unwrap()).unwrap();
            capacities.push(all.capacity_bytes());
        }
        capacities.dedup();
        assert!(capacities.len() < 12, "{capacities:?}");
        assert_eq!(all, Tensor::from_slice(&[1000, 2], &Vec::from_iter(0..2000)).unwrap());
        assert!(all.append(&Tensor::zeros(DType::I32, &[1, 3]).unwrap()).is_err());
    }

    #[test]
    fn ranges_of_strings_copy_and_are_bounded() {
        let source = Tensor::from_slice(&[2], &["a", "b"].map(ByteString::from)).unwrap();
        let mut target = Tensor::zeros(DType::String, &[3]).unwrap();
        target.copy_range(2, &source, 1, 1).unwrap();
        assert_eq!(target.data::<ByteString>().unwrap(), ["", "", "b"].map(ByteString::from));
        assert!(target.copy_range(2, &source, 0, 2).is_err());
    }
}
