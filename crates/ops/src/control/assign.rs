//! Handing a value from one blob to another, as a predictor does at the end of a branch or loop body.

use anyhow::Result;
use doppio_blob::{Blob, BlobHandle};
use doppio_net::{ControlOperator, OpContext, RunContext, register_operator};

register_operator! {
    /// `x → y`: makes `y` hold what `x` holds, which may be nothing. A value that cannot be copied,
    /// such as a queue, is moved.
    Assign = Assign::new, places_outputs: true, internal: true;
}

struct Assign {
    source: BlobHandle,
    target: BlobHandle,
}

impl Assign {
    fn new(cx: &OpContext) -> Result<Self> {
        Ok(Self { source: cx.inputs()[0].clone(), target: cx.outputs()[0].clone() })
    }
}

impl ControlOperator for Assign {
    fn run(&mut self, _: &RunContext) -> Result<()> {
        if self.source == self.target {
            return Ok(());
        }
        // Taking the target's value out first means that only one lock is held at a time.
        let mut value = std::mem::take(&mut *self.target.write());
        if can_copy(&self.source.read()) {
            copy_value(&self.source.read(), &mut value)?;
        } else {
            value = std::mem::take(&mut *self.source.write());
        }
        *self.target.write() = value;
        Ok(())
    }
}

/// Whether a blob is empty, or holds a plain or quantized tensor.
pub fn can_copy(blob: &Blob) -> bool {
    #[cfg(feature = "quantized")]
    if blob.downcast_ref::<crate::QuantizedTensor>().is_some() {
        return true;
    }
    blob.is_empty() || blob.downcast_ref::<doppio_tensor::Tensor>().is_some()
}

/// Makes `target` a copy of a `source` that [`can_copy`], on the same device.
pub fn copy_value(source: &Blob, target: &mut Blob) -> Result<()> {
    #[cfg(feature = "quantized")]
    if let Some(quantized) = source.downcast_ref::<crate::QuantizedTensor>() {
        target.set(quantized.clone());
        return Ok(());
    }
    if source.is_empty() {
        target.clear();
        return Ok(());
    }
    let tensor = source.tensor()?;
    target.tensor_mut().copy_on(tensor.device(), tensor)
}
