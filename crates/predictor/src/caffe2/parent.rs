//! Weights that a parent workspace lends, and may later change.
//!
//! An optimised program has folded and packed the values that those weights had at load. Once one
//! of them changes, the predictor runs the net as it is written instead, which reads them all anew.

use doppio_blob::BlobHandle;
use doppio_tensor::__private::{Revision, TensorInternals};
use doppio_tensor::Tensor;

use crate::caffe2::program::Program;

/// A parent's weight, as it was when the model was optimised.
pub(crate) struct LentWeight {
    pub(crate) blob: BlobHandle,
    pub(crate) revision: Revision,
}

/// What to run if a parent's weights have changed.
pub(crate) struct Fallback {
    pub(crate) program: Program,
    pub(crate) lent: Vec<LentWeight>,
}

impl Fallback {
    pub(crate) fn is_needed(&self) -> bool {
        self.lent.iter().any(|weight| {
            weight.blob.read().downcast_ref().map(Tensor::revision) != Some(weight.revision)
        })
    }
}
