//! Reading the operators' inputs and writing their outputs, with no lock held in between.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::OpContext;
use doppio_tensor::{DType, Device, Tensor};

use crate::world::CommonWorld;

/// An operator's input, with its name for errors.
pub(super) struct Named {
    pub(super) name: Arc<str>,
    pub(super) blob: BlobHandle,
}

impl Named {
    pub(super) fn input(cx: &OpContext, index: usize) -> Self {
        Self { name: cx.def().input[index].as_str().into(), blob: cx.inputs()[index].clone() }
    }

    pub(super) fn world(&self) -> Result<CommonWorld> {
        self.blob.read().get().cloned().with_context(|| self.label())
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Tensor) -> Result<T>) -> Result<T> {
        self.blob.read().tensor().and_then(read).with_context(|| self.label())
    }

    /// Copies it to the host, and says where it is.
    pub(super) fn copy_to(&self, copy: &mut Tensor) -> Result<Device> {
        self.read(|tensor| {
            ensure!(tensor.dtype() != DType::String, "expected numbers, found strings");
            copy.copy_on(Device::Cpu, tensor).map(|()| tensor.device())
        })
    }

    pub(super) fn label(&self) -> String {
        format!("blob `{}`", self.name)
    }
}

/// Gives `output` the contents of `result`, which may get the old ones in return.
pub(super) fn deliver(result: &mut Tensor, output: &BlobHandle, device: Device) -> Result<()> {
    let mut blob = output.write();
    let tensor = blob.tensor_mut();
    if device == Device::Cpu && tensor.device() == Device::Cpu {
        std::mem::swap(tensor, result);
        return Ok(());
    }
    tensor.copy_on(device, result)
}

/// How much a rank's gradients count in an average.
pub(super) fn weight_of(tensor: &Tensor) -> Result<usize> {
    let weight = tensor.item::<i64>()?;
    let small = u32::try_from(weight).ok().map(|weight| weight as usize);
    small.with_context(|| format!("expected a weight from 0 to {}, found {weight}", u32::MAX))
}
