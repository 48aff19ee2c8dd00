//! What a signature says about the outputs of a call.

use doppio_tensor::{DType, Shape};
use smallvec::SmallVec;

use crate::ArgSpec;

/// The types and shapes of a call's outputs, filled in by [`Signature::infer`](crate::Signature::infer).
#[derive(Debug, Default)]
pub struct OutputSpecs(pub(crate) SmallVec<[OutputSpec; 2]>);

#[derive(Clone, Debug)]
pub(crate) struct OutputSpec {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    /// Whether `shape` is the caller's own, before `infer`.
    pub(crate) given: bool,
    pub(crate) sparse_len: Option<usize>,
    pub(crate) starts_from: Option<usize>,
}

impl OutputSpecs {
    #[inline(always)]
    pub(crate) fn reset(&mut self, count: usize) {
        if self.0.len() != count {
            self.0.resize(
                count,
                OutputSpec {
                    dtype: DType::F32,
                    shape: Shape::new(),
                    given: false,
                    sparse_len: None,
                    starts_from: None,
                },
            );
        }
        for spec in &mut self.0 {
            spec.given = false;
            spec.sparse_len = None;
            spec.starts_from = None;
        }
    }

    /// How many outputs the caller wants.
    #[inline]
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Describes an output. One that the caller does not want is ignored.
    #[inline(always)]
    pub fn set(&mut self, output: usize, dtype: DType, shape: &[usize]) {
        if let Some(spec) = self.0.get_mut(output) {
            spec.dtype = dtype;
            if !spec.shape.iter().eq(shape) {
                spec.shape.clear();
                spec.shape.extend_from_slice(shape);
            }
        }
    }

    /// Gives an output the type and shape of an input.
    #[inline]
    pub fn set_like(&mut self, output: usize, like: &ArgSpec) {
        self.set(output, like.dtype, like.shape);
    }

    /// Says that an output has one row for each row of an input, and so the same sequences.
    #[inline]
    pub fn keep_sequences(&mut self, output: usize, input: usize) {
        if let Some(spec) = self.0.get_mut(output) {
            spec.starts_from = Some(input);
        }
    }

    /// The shape that the caller allocated, for an output that the inputs do not determine.
    pub fn given_shape(&self, output: usize) -> Option<Shape> {
        self.0.get(output).filter(|spec| spec.given).map(|spec| spec.shape.clone())
    }

    /// How many elements an output stores, if the caller made it sparse.
    pub fn given_sparse_len(&self, output: usize) -> Option<usize> {
        self.0.get(output)?.sparse_len
    }

    /// The type of an output.
    ///
    /// # Panics
    /// If the caller does not want that output.
    pub fn dtype(&self, output: usize) -> DType {
        self.0[output].dtype
    }

    /// The shape of an output.
    ///
    /// # Panics
    /// If the caller does not want that output.
    pub fn shape(&self, output: usize) -> &[usize] {
        &self.0[output].shape
    }
}
