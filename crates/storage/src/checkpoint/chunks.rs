//! Blobs as records. A large tensor takes several, as a protobuf message holds at most 2 GiB.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, ensure};
use doppio_blob::Blob;
use doppio_proto::tensor_proto::SerializationFormat;
use doppio_proto::{BlobProto, Definition, DeviceOption, TensorProto};
use doppio_tensor::{DType, Device, Tensor, element_count};

use crate::storable::labelled;
use crate::{DbWriter, Storable, serialize_blob};

/// In a key, this comes between a tensor's name and the number of the chunk.
pub(super) const SEPARATOR: &str = "#%";

/// How a tensor is stored.
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    /// The most elements in one record.
    pub chunk_size: NonZeroUsize,
    /// Whether `float32` is rounded to `bfloat16`.
    pub bfloat16: bool,
}

impl Default for Encoding {
    fn default() -> Self {
        Self { chunk_size: const { NonZeroUsize::new(1_000_000).unwrap() }, bfloat16: false }
    }
}

/// Puts the records of one blob.
pub fn write_blob(
    writer: &mut DbWriter,
    name: &str,
    blob: &Blob,
    encoding: Encoding,
) -> Result<()> {
    ensure!(!name.contains(SEPARATOR), "a stored name cannot contain `{SEPARATOR}`");
    let Some(tensor) = blob.downcast_ref::<Tensor>() else {
        return writer.put(name, serialize_blob(name, blob)?.to_binary());
    };
    let tensor = if tensor.device().is_host() { tensor } else { &tensor.to_device(Device::Cpu)? };

    let size = encoding.chunk_size.get();
    for (index, start) in (0..tensor.len().max(1)).step_by(size).enumerate() {
        let end = start.saturating_add(size).min(tensor.len());
        let mut chunk = TensorProto::from_segment(tensor, start..end)?;
        chunk.device_detail = Some(DeviceOption::default());
        if encoding.bfloat16 && tensor.dtype() == DType::F32 {
            chunk.raw_data = Some(chunk.float_data.drain(..).flat_map(to_bfloat16).collect());
            chunk.data_format = Some(SerializationFormat::FmtBfloat16 as u32);
        }
        let proto = BlobProto::from(chunk);
        let key = format!("{name}{SEPARATOR}{index}");
        writer.put(key, labelled(proto, name, Tensor::TYPE_NAME).to_binary())?;
    }
    Ok(())
}

fn to_bfloat16(value: f32) -> [u8; 2] {
    let bits = if value.is_nan() { f32::NAN.to_bits() } else { value.to_bits() + 0x8000 };
    ((bits >> 16) as u16).to_le_bytes()
}

/// The chunks of one tensor that have been read so far.
///
/// The tensor is allocated only once all have arrived, so a file cannot claim more than it holds.
#[derive(Default)]
pub(super) struct Chunks {
    chunks: Vec<(usize, TensorProto)>,
    elements: usize,
}

impl Chunks {
    /// Adds a chunk, and returns the tensor if that was the last one.
    pub(super) fn add(&mut self, proto: BlobProto) -> Result<Option<Tensor>> {
        let chunk = proto.tensor.context("the tensor is missing")?;
        let dtype = chunk.dtype()?;
        let shape = chunk.shape()?;
        let range = chunk.element_range()?;
        if let Some((_, first)) = self.chunks.first() {
            ensure!(first.dims == chunk.dims, "its chunks disagree about its shape");
        }
        self.elements += range.len();
        self.chunks.push((range.start, chunk));
        if self.elements < element_count(&shape)? {
            return Ok(None);
        }

        let mut tensor = Tensor::zeros(dtype, &shape)?;
        self.chunks.sort_by_key(|&(start, _)| start);
        let mut filled = 0;
        for (start, chunk) in self.chunks.drain(..) {
            ensure!(start == filled, "its chunks overlap or leave a gap at element {filled}");
            chunk.copy_to(&mut tensor, start)?;
            filled = chunk.element_range()?.end;
        }
        Ok(Some(tensor))
    }

    pub(super) fn elements(&self) -> usize {
        self.elements
    }
}
