//! Stacking a database's records into batches.

use std::{iter, mem};

use anyhow::{Context, Result, ensure};
use doppio_proto::{Definition, TensorProto, TensorProtos};
use doppio_storage::{DbReader, Record};
use doppio_tensor::{Device, Tensor};

/// Fills one batch at a time, in short steps, so that any thread can go on where another stopped.
pub(super) trait Batcher: Send {
    /// Adds some records. Returns false, and does nothing, once the batch is full or has failed.
    fn step(&mut self) -> bool;

    /// The finished batch, whose tensors the next one will reuse.
    fn take(&mut self) -> Result<&mut [Tensor]>;
}

/// Stacks the tensors of `TensorProtos` records as they are.
pub(super) struct TensorBatcher {
    reader: DbReader,
    /// With a size of zero, a batch is one record with no batch axis.
    size: usize,
    record: Record,
    /// One tensor for each field of the records.
    batch: Vec<Tensor>,
    /// How many records the batch holds.
    rows: usize,
    outcome: Result<()>,
}

impl TensorBatcher {
    pub(super) fn new(reader: DbReader, size: usize, fields: usize) -> Self {
        let batch = iter::repeat_with(Tensor::default).take(fields).collect();
        Self { reader, size, record: Record::default(), batch, rows: 0, outcome: Ok(()) }
    }

    fn copy_record(&mut self) -> Result<()> {
        let fields = TensorProtos::from_binary(&self.record.value)?.protos;
        let expected = self.batch.len();
        let found = fields.len();
        ensure!(expected == found, "expected {expected} tensors, one an output, found {found}");
        for (index, (field, tensor)) in fields.iter().zip(&mut self.batch).enumerate() {
            copy_field(field, tensor, self.rows, self.size)
                .with_context(|| format!("tensor {index}"))?;
        }
        Ok(())
    }
}

impl Batcher for TensorBatcher {
    fn step(&mut self) -> bool {
        if self.outcome.is_err() || self.rows == self.size.max(1) {
            return false;
        }
        self.outcome = self.reader.read(&mut self.record).and_then(|()| {
            self.copy_record()
                .with_context(|| format!("record `{}`", self.record.key.escape_ascii()))
        });
        self.rows += 1;
        true
    }

    fn take(&mut self) -> Result<&mut [Tensor]> {
        self.rows = 0;
        mem::replace(&mut self.outcome, Ok(()))?;
        Ok(&mut self.batch)
    }
}

fn copy_field(
    field: &TensorProto,
    tensor: &mut Tensor,
    row: usize,
    batch_size: usize,
) -> Result<()> {
    let dtype = field.dtype()?;
    let mut shape = field.shape()?;
    let elements = field.element_range()?;
    let count: usize = shape.iter().product();
    ensure!(elements.len() == count, "it holds only elements {elements:?} of {shape:?}");
    if batch_size > 0 {
        shape.insert(0, batch_size);
    }
    if row == 0 {
        tensor.resize_on(Device::Cpu, dtype, &shape)?;
    }
    ensure!(
        (tensor.dtype(), tensor.shape()) == (dtype, &shape),
        "expected {}{:?} like the rest of the batch, found {dtype}{:?}",
        tensor.dtype(),
        &tensor.shape()[1..],
        field.dims
    );
    field.copy_to(tensor, row * count)
}
