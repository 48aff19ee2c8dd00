//! Reusing the memory of arrays that Python has finished with.

use doppio::tensor::Tensor;
use parking_lot::Mutex;

/// A loop drops each batch only after it has taken the next, so two are enough.
const KEPT: usize = 2;

/// Spare tensors. Fresh memory would cost a page fault for every 4 KB copied into it.
#[derive(Default)]
pub(crate) struct Recycler(Mutex<Vec<Tensor>>);

impl Recycler {
    pub(crate) fn take(&self) -> Tensor {
        self.0.lock().pop().unwrap_or_default()
    }

    pub(super) fn give(&self, tensor: Tensor) {
        let mut spares = self.0.lock();
        if spares.len() < KEPT {
            spares.push(tensor);
        }
    }
}
