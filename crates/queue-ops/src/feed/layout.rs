//! What a feed queue's batches must look like.

use anyhow::{Context, Result, ensure};
use doppio_tensor::{DType, Device, Tensor};

use super::{FeedQueue, FeedSource};

/// Declares a [`FeedQueue`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FeedQueueBuilder {
    pub(super) name: String,
    pub(super) capacity: usize,
    pub(super) device: Device,
    pub(super) fields: Vec<Field>,
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    shape: Option<Vec<i64>>,
    dtype: Option<DType>,
}

impl FeedQueueBuilder {
    /// Adds a field. A dimension of -1 is free, and a type of `None` is too.
    pub fn field(mut self, shape: &[i64], dtype: impl Into<Option<DType>>) -> Self {
        self.fields.push(Field { shape: Some(shape.to_vec()), dtype: dtype.into() });
        self
    }

    /// Adds a field of any shape, whose batch size need not be that of the others.
    pub fn free_field(mut self, dtype: impl Into<Option<DType>>) -> Self {
        self.fields.push(Field { shape: None, dtype: dtype.into() });
        self
    }

    /// What messages call the queue.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Where pushes copy their batches to. The default is the CPU.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// An open queue.
    ///
    /// # Errors
    /// If there is no field or no such device, a dimension is below -1, or the capacity is zero or
    /// past the limit.
    pub fn build(self) -> Result<FeedQueue> {
        for (index, Field { shape, .. }) in self.fields.iter().enumerate() {
            let shape = shape.as_deref().unwrap_or_default();
            let valid = shape.iter().all(|&size| size >= -1);
            ensure!(valid, "field {index}: a dimension must be -1 or more, found {shape:?}");
        }
        // Fails here, rather than at the first push, if there is no such device.
        Tensor::default().resize_on(self.device, DType::U8, &[1])?;
        FeedQueue::new(self)
    }

    pub(super) fn check(&self, batch: &[&dyn FeedSource]) -> Result<()> {
        let expected = self.fields.len();
        let found = batch.len();
        ensure!(expected == found, "expected {expected} fields, found {found}");
        let mut first_sized = None;
        for (index, (field, source)) in self.fields.iter().zip(batch).enumerate() {
            field.check(*source).with_context(|| format!("field {index}"))?;
            let Some(size) = field.shape.as_ref().and(batch_size(*source)) else { continue };
            let (first, expected) = *first_sized.get_or_insert((index, size));
            ensure!(
                size == expected,
                "field {index} has a batch size of {size} (shape {:?}), but field {first} has {expected} (shape {:?})",
                source.shape(),
                batch[first].shape()
            );
        }
        Ok(())
    }
}

impl Field {
    fn check(&self, source: &dyn FeedSource) -> Result<()> {
        let found = source.shape();
        let fits = |(&declared, &size): (&i64, &usize)| declared == -1 || declared == size as i64;
        if let Some(expected) = &self.shape {
            ensure!(
                expected.len() == found.len() && expected.iter().zip(found).all(fits),
                "expected shape {expected:?}, found {found:?}"
            );
        }
        Ok(self.dtype.map_or(Ok(()), |dtype| source.dtype().check_one_of(&[dtype]))?)
    }
}

/// The number of outermost sequences, or else of rows. A scalar has neither.
fn batch_size(source: &dyn FeedSource) -> Option<usize> {
    let sequences = source.offsets().first().map(|starts| starts.len().saturating_sub(1));
    sequences.or(source.shape().first().copied())
}
