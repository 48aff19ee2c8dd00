//! What can be fed.

use anyhow::Result;
use doppio_tensor::__private::{TensorInternals, bytes_of};
use doppio_tensor::ndarray::{ArrayBase, Data, Dimension};
use doppio_tensor::{DType, Device, Element, Tensor};

/// An array that a [`FeedQueue`](super::FeedQueue) can check and copy: a [`Tensor`], any `ndarray`
/// array, or a type of your own.
pub trait FeedSource {
    /// The type of the elements.
    fn dtype(&self) -> DType;

    /// The dimensions.
    fn shape(&self) -> &[usize];

    /// The levels of sequence starts, as in [`Tensor::offsets`].
    fn offsets(&self) -> &[Vec<usize>] {
        &[]
    }

    /// Makes `target` a copy on `device`, reusing its memory.
    fn copy_into(&self, target: &mut Tensor, device: Device) -> Result<()>;
}

impl FeedSource for Tensor {
    fn dtype(&self) -> DType {
        self.dtype()
    }

    fn shape(&self) -> &[usize] {
        self.shape()
    }

    fn offsets(&self) -> &[Vec<usize>] {
        self.offsets()
    }

    fn copy_into(&self, target: &mut Tensor, device: Device) -> Result<()> {
        target.copy_on(device, self)
    }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> FeedSource for ArrayBase<S, D> {
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    fn shape(&self) -> &[usize] {
        self.shape()
    }

    fn copy_into(&self, target: &mut Tensor, device: Device) -> Result<()> {
        if let Some(bytes) = self.as_slice().and_then(bytes_of).filter(|_| device != Device::Cpu) {
            target.resize_on(device, T::DTYPE, self.shape())?;
            return target.upload(bytes);
        }
        if !device.is_host() {
            return target.copy_on(device, &Tensor::from_array(self)?);
        }
        target.resize_on(device, T::DTYPE, self.shape())?;
        target.assign_array(self)
    }
}
