//! The tensor itself.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Error, Result, anyhow, ensure};

use crate::__private::Derived;
use crate::storage::Storage;
use crate::{DType, Device, Element, Shape, element_count, with_dtype};

/// A dense, row-major array that owns its memory and keeps it when it shrinks.
///
/// It can also [`share`](Self::share) its memory or [borrow](Self::from_shared_bytes) another's, and
/// then copies it before the first write.
///
/// Host memory that it allocates is aligned to 64 bytes. The default is an empty `float32` vector on the CPU.
/// Whatever allocates returns an error past [`MAX_TENSOR_BYTES`](crate::MAX_TENSOR_BYTES), or if
/// memory runs out.
///
/// ```
/// use doppio_tensor::Tensor;
/// use doppio_tensor::ndarray::array;
///
/// let mut tensor = Tensor::from_array(&array![[1.0f32, 2.0], [3.0, 4.0]])?;
/// tensor.data_mut::<f32>()?[0] = 5.0;
/// tensor.reshape(&[4])?;
/// assert_eq!(tensor.to_string(), "float32[4]");
/// assert_eq!(tensor.data::<f32>()?, [5.0, 2.0, 3.0, 4.0]);
/// assert!(tensor.data::<i32>().is_err());
/// # anyhow::Ok(())
/// ```
pub struct Tensor {
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    pub(crate) len: usize,
    pub(crate) shape: Shape,
    pub(crate) storage: Storage,
    pub(crate) offsets: Vec<Vec<usize>>,
    pub(crate) derived: Derived,
    pub(crate) layout_id: u64,
}

impl Default for Tensor {
    fn default() -> Self {
        Self {
            dtype: DType::F32,
            device: Device::Cpu,
            len: 0,
            shape: Shape::from_slice(&[0]),
            storage: Storage::default(),
            offsets: Vec::new(),
            derived: Derived::default(),
            layout_id: 0,
        }
    }
}

impl Tensor {
    /// A tensor of zeros, `false` or empty strings, on the CPU.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut tensor = Self::default();
        tensor.resize(dtype, shape)?;
        Ok(tensor)
    }

    /// A tensor that holds a copy of `values`.
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        let mut tensor = Self::default();
        tensor.assign(shape, values)?;
        Ok(tensor)
    }

    /// A tensor of one value and no dimensions.
    pub fn scalar<T: Element>(value: T) -> Self {
        // No limit on memory applies, as there is no error to return.
        let storage =
            Storage::allocate_any_size(Device::Cpu, T::DTYPE, 1).expect("one element fits");
        let mut tensor = Self { dtype: T::DTYPE, storage, ..Self::default() };
        tensor.assign(&[], &[value]).expect("there is room");
        tensor
    }

    /// A tensor like this one, whose elements are in `storage`.
    pub(crate) fn with_storage(&self, storage: Storage) -> Self {
        let Self { dtype, device, len, .. } = *self;
        let offsets = self.offsets.clone();
        let mut tensor = Self { dtype, device, len, storage, offsets, ..Self::default() };
        tensor.set_shape(&self.shape);
        tensor
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the elements are.
    #[inline]
    pub fn device(&self) -> Device {
        self.device
    }

    /// The dimensions, outermost first.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether some dimension is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes that the elements take.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.len * self.dtype.size()
    }

    /// The bytes that it can hold without allocating.
    pub fn capacity_bytes(&self) -> usize {
        self.storage.capacity_bytes()
    }

    /// The cache of values computed from the present contents. For back ends only.
    #[doc(hidden)]
    #[inline]
    pub fn derived(&self) -> &Derived {
        &self.derived
    }

    /// The elements, if they are of type `T` and on the host.
    #[inline]
    pub fn data<T: Element>(&self) -> Result<&[T]> {
        self.dtype.check_one_of(&[T::DTYPE])?;
        T::stored(&self.storage, self.len).ok_or_else(|| unreadable(self.device))
    }

    /// Like [`data`](Self::data), for writing.
    #[inline]
    pub fn data_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.dtype.check_one_of(&[T::DTYPE])?;
        self.derived.invalidate();
        self.storage.make_writable()?;
        T::stored_mut(&mut self.storage, self.len).ok_or_else(|| unreadable(self.device))
    }

    /// The only element of a tensor of any rank that has exactly one, from any device.
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(self.len == 1, "expected one element, found shape {:?}", self.shape());
        if !self.device.is_host() {
            return self.to_device(Device::Cpu)?.item();
        }
        Ok(self.data::<T>()?[0].clone())
    }

    /// The elements in native byte order; `None` for strings and memory off the host.
    #[inline(always)]
    pub fn bytes(&self) -> Option<&[u8]> {
        Some(&self.storage.host()?[..self.size_bytes()])
    }

    /// Like [`bytes`](Self::bytes), for writing. A `bool` must be left as 0 or 1 to be read again.
    #[inline]
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        let size = self.size_bytes();
        self.derived.invalidate();
        Some(&mut self.storage.host_mut()?[..size])
    }

    /// Sets the type and shape, allocating only if the capacity is too small.
    ///
    /// The elements stay if their type and number do, and are otherwise unspecified. Sequence
    /// offsets are dropped. On failure the tensor is unchanged.
    #[inline]
    pub fn resize(&mut self, dtype: DType, shape: &[usize]) -> Result<()> {
        self.resize_on(self.device, dtype, shape)
    }

    /// Like [`resize`](Self::resize), also choosing the device.
    #[inline(always)]
    pub fn resize_on(&mut self, device: Device, dtype: DType, shape: &[usize]) -> Result<()> {
        // Comparing short shapes inline is several times cheaper than a call to `memcmp`.
        if (device, dtype) != (self.device, self.dtype) || !self.shape.iter().eq(shape) {
            self.reallocate(device, dtype, shape)?;
        }
        self.offsets.clear();
        Ok(())
    }

    fn reallocate(&mut self, device: Device, dtype: DType, shape: &[usize]) -> Result<()> {
        let len = element_count(shape)?;
        if device != self.device || !self.storage.fits(dtype, len) {
            self.storage = Storage::allocate(device, dtype, len)?;
        } else if dtype != self.dtype {
            // Borrowed memory may not be aligned for the new type.
            self.storage.make_writable()?;
        }
        if dtype == DType::Bool
            && (self.dtype != DType::Bool || len > self.len)
            && let Some(bytes) = self.storage.host_mut()
        {
            // Leftovers of another type are not valid `bool`s.
            bytes[..len].fill(0);
        }
        self.device = device;
        self.dtype = dtype;
        self.len = len;
        self.set_shape(shape);
        Ok(())
    }

    /// Ends every change of type, shape or device.
    pub(crate) fn set_shape(&mut self, shape: &[usize]) {
        static NEXT_LAYOUT_ID: AtomicU64 = AtomicU64::new(1);
        self.layout_id = NEXT_LAYOUT_ID.fetch_add(1, Ordering::Relaxed);
        self.shape.clear();
        self.shape.extend_from_slice(shape);
        self.derived.invalidate();
    }

    /// Resizes to elements of type `T` on the host, and returns them to be overwritten.
    #[inline]
    pub fn resized<T: Element>(&mut self, shape: &[usize]) -> Result<&mut [T]> {
        let device = if self.device.is_host() && T::DTYPE != DType::String {
            self.device
        } else {
            Device::Cpu
        };
        self.resize_on(device, T::DTYPE, shape)?;
        self.data_mut()
    }

    /// Replaces the contents with a copy of `values`.
    pub fn assign<T: Element>(&mut self, shape: &[usize], values: &[T]) -> Result<()> {
        let expected = element_count(shape)?;
        let found = values.len();
        ensure!(expected == found, "shape {shape:?} needs {expected} values, found {found}");
        self.resized(shape)?.clone_from_slice(values);
        Ok(())
    }

    /// Gives the same elements another shape. Sequence offsets stay if the first dimension does.
    pub fn reshape(&mut self, shape: &[usize]) -> Result<()> {
        ensure!(
            element_count(shape)? == self.len,
            "cannot reshape {:?} to {shape:?}",
            self.shape()
        );
        if shape.first() != self.shape.first() {
            self.offsets.clear();
        }
        self.set_shape(shape);
        Ok(())
    }
}

#[cold]
fn unreadable(device: Device) -> Error {
    if device == Device::Pinned {
        anyhow!(
            "pinned memory cannot be read after a fork or a device's failure, or as invalid bools"
        )
    } else if device.is_host() {
        anyhow!("a bool tensor holds a byte other than 0 or 1")
    } else {
        crate::__private::NeedsHost::because(format_args!(
            "expected a tensor on cpu, found one on {device}"
        ))
    }
}

/// The type and shape, as in `float32[2, 3]`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape())?;
        if self.device != Device::Cpu {
            write!(f, " on {}", self.device)?;
        }
        Ok(())
    }
}

/// The type, the shape and the first elements.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        let values = with_dtype!(self.dtype, T in every => {
            self.data::<T>().map(|data| format!(" {:?}", &data[..data.len().min(SHOWN)]))
        });
        write!(
            f,
            "{self}{}{}",
            values.unwrap_or_default(),
            if self.len > SHOWN { "..." } else { "" }
        )
    }
}

/// Compares types, shapes, offsets and elements. Tensors off the host are never equal.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        let same_elements = || match self.dtype.has_element() {
            true => with_dtype!(self.dtype, T in every => {
                anyhow::Ok(self.data::<T>()? == other.data::<T>()?)
            }),
            false => Ok(self.dtype == other.dtype
                && self.bytes().is_some_and(|bytes| Some(bytes) == other.bytes())),
        };
        self.shape == other.shape
            && self.offsets == other.offsets
            && same_elements().unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ByteString;

    #[test]
    fn storage_is_aligned_and_kept() {
        for len in 1..200 {
            let mut tensor = Tensor::zeros(DType::U8, &[len * 4]).unwrap();
            let start = tensor.bytes().unwrap().as_ptr();
            assert_eq!(start.addr() % 64, 0);
            tensor.resize(DType::U8, &[0]).unwrap();
            tensor.resize(DType::F32, &[len]).unwrap();
            assert_eq!(tensor.bytes().unwrap().as_ptr(), start);
        }
    }

    #[test]
    fn every_type_can_follow_every_other() {
        let mut tensor = Tensor::default();
        for (&first, &second) in
            DType::ALL.iter().flat_map(|a| DType::ALL.iter().map(move |b| (a, b)))
        {
            tensor.resize(first, &[9]).unwrap();
            if first != DType::Bool {
                tensor.bytes_mut().into_iter().for_each(|bytes| bytes.fill(7));
            }
            for len in [0, 2, 9].into_iter().filter(|_| second.has_element()) {
                tensor.resize(second, &[len]).unwrap();
                let found = with_dtype!(second, T in every => tensor.data::<T>().map(<[T]>::len));
                assert_eq!(found.unwrap(), len);
            }
        }
    }

    #[test]
    fn a_refused_resize_changes_nothing() {
        let mut tensor = Tensor::scalar(ByteString::from("kept"));
        let too_large = tensor.resize(DType::F32, &[1 << 30, 1 << 30]).unwrap_err();
        assert!(too_large.to_string().contains("limit"), "{too_large}");
        let no_device = tensor.resize_on(Device::Cuda(0), DType::F32, &[1]).unwrap_err();
        assert!(no_device.to_string().contains("`cuda` feature"), "{no_device}");
        assert_eq!(tensor.item::<ByteString>().unwrap(), b"kept");
    }

    #[test]
    fn wrong_counts_and_types_are_errors() {
        assert!(Tensor::from_slice(&[3], &[1, 2]).is_err());
        assert!(Tensor::scalar(1).reshape(&[2]).is_err());
        assert!(Tensor::scalar(1).data::<f32>().is_err());
        assert_ne!(Tensor::scalar(1), Tensor::scalar(1i64));
    }
}
