//! Reusing the memory of arrays that Python has finished with.

use doppio::tensor::Tensor;
use doppio_process::sync::Mutex;

/// Spare tensors, the latest first. Fresh memory would cost a page fault for every page written.
pub(crate) struct Recycler {
    spares: Mutex<Vec<Tensor>>,
    limit: usize,
    max_bytes: usize,
}

impl Recycler {
    pub(crate) fn new(limit: usize) -> Self {
        Self { spares: Mutex::default(), limit, max_bytes: usize::MAX }
    }

    /// Keeps no tensor that has more memory than this.
    pub(crate) fn of_at_most(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    pub(crate) fn take(&self) -> Tensor {
        self.spares.lock().pop().unwrap_or_default()
    }

    pub(super) fn give(&self, tensor: Tensor) {
        let mut spares = self.spares.lock();
        if spares.len() < self.limit && tensor.capacity_bytes() <= self.max_bytes {
            spares.push(tensor);
        }
    }
}
