//! Reusing the memory of arrays that Python has finished with.

use doppio::tensor::Tensor;
use doppio_process::sync::Mutex;

/// Spare tensors, the latest first. Fresh memory would cost a page fault for every page written.
pub(crate) struct Recycler {
    spares: Mutex<Vec<Tensor>>,
    limit: usize,
}

impl Recycler {
    pub(crate) fn new(limit: usize) -> Self {
        Self { spares: Mutex::default(), limit }
    }

    pub(crate) fn take(&self) -> Tensor {
        self.spares.lock().pop().unwrap_or_default()
    }

    pub(super) fn give(&self, tensor: Tensor) {
        let mut spares = self.spares.lock();
        if spares.len() < self.limit {
            spares.push(tensor);
        }
    }
}
