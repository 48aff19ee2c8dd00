//! Decoding a tensor's elements.
//!
//! They are little-endian bytes, in the message or in another file, or else a list of numbers.
//! Those of fewer than eight bits are packed from the lowest bit of each byte up, and get a byte
//! each here. No memory is taken before the data is known to fill it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use doppio_tensor::{DType, Shape, Tensor, element_count};
use doppio_threads::parallel_chunks;

use super::files::{Files, Region};
use super::types::bit_width;
use super::types::dtype_of_code;
use crate::proto::TensorProto;

/// The `data_location` of a tensor whose elements are in another file.
const EXTERNAL: i32 = 1;

const MIN_TASK_BYTES: usize = 128 << 10;

impl Files {
    /// A tensor that shares its memory, so that a clone is cheap.
    pub(super) fn tensor(&mut self, proto: &TensorProto) -> Result<Tensor> {
        let dtype = dtype_of_code(proto.data_type.into())?;
        let shape = shape(&proto.dims)?;
        let mut tensor = if dtype == DType::String {
            return Tensor::from_slice(&shape, &proto.string_data);
        } else if proto.data_location == EXTERNAL {
            let location =
                external_entry(proto, "location").context("it names no external file")?;
            self.external_tensor(proto, location, dtype, &shape)
                .with_context(|| format!("external data `{location}`"))?
        } else if let Some(raw) = &proto.raw_data {
            let tensor = decode(raw, dtype, &shape, bit_width(dtype))?;
            self.release(raw);
            tensor
        } else {
            // A list holds one 6-bit element in each number, but packs the narrower ones.
            let bits = if bit_width(dtype) == 6 { 8 } else { bit_width(dtype) };
            decode(&listed_bytes(proto, dtype), dtype, &shape, bits)?
        };
        tensor.share()
    }

    fn external_tensor(
        &mut self,
        proto: &TensorProto,
        location: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor> {
        let number = |key| {
            let parse = |text: &str| text.parse().with_context(|| format!("`{key}` is {text:?}"));
            external_entry(proto, key).map(parse).transpose()
        };
        let size = stored_size(shape, bit_width(dtype))?;
        let offset: usize = number("offset")?.unwrap_or(0);
        let length = number("length")?.unwrap_or(size);
        ensure!(length == size, "{dtype}{shape:?} needs {size} bytes, but has {length}");

        let file = self.external(location)?;
        let available = file.as_ref().len();
        let range = offset..offset.saturating_add(size);
        ensure!(
            range.end <= available,
            "{size} bytes from byte {offset} are needed, but the file has {available}"
        );
        let region = Region { file, range };
        if bit_width(dtype) < 8 || dtype == DType::Bool {
            return decode(region.as_ref(), dtype, shape, bit_width(dtype));
        }
        Tensor::from_shared_bytes(dtype, shape, Arc::new(region), 0)
    }
}

pub(super) fn shape(dims: &[i64]) -> Result<Shape> {
    let shape = dims.iter().map(|&size| size.try_into().ok()).collect::<Option<Shape>>();
    shape.with_context(|| format!("shape {dims:?} has a negative size"))
}

fn external_entry<'a>(proto: &'a TensorProto, key: &str) -> Option<&'a str> {
    let entry = proto.external_data.iter().find(|entry| entry.key == key)?;
    std::str::from_utf8(&entry.value).ok()
}

fn stored_size(shape: &[usize], bits: usize) -> Result<usize> {
    let size = element_count(shape)?.checked_mul(bits);
    Ok(size.with_context(|| format!("shape {shape:?} is too large"))?.div_ceil(8))
}

/// The bytes of elements that are stored as a list.
fn listed_bytes(proto: &TensorProto, dtype: DType) -> Vec<u8> {
    let low_bytes = |number: u64| number.to_le_bytes().into_iter().take(dtype.size());
    match dtype {
        DType::F32 | DType::Complex64 => {
            proto.float_data.iter().flat_map(|x| x.to_le_bytes()).collect()
        }
        DType::F64 | DType::Complex128 => {
            proto.double_data.iter().flat_map(|x| x.to_le_bytes()).collect()
        }
        DType::I64 => proto.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => proto.uint64_data.iter().copied().flat_map(low_bytes).collect(),
        _ => proto.int32_data.iter().flat_map(|&x| low_bytes(x as u64)).collect(),
    }
}

fn decode(bytes: &[u8], dtype: DType, shape: &[usize], bits: usize) -> Result<Tensor> {
    let size = stored_size(shape, bits)?;
    ensure!(bytes.len() == size, "{dtype}{shape:?} needs {size} bytes, but has {}", bytes.len());
    let mut tensor = Tensor::zeros(dtype, shape)?;
    let elements = tensor.bytes_mut().expect("numbers on the host are bytes");
    if dtype == DType::Bool {
        elements.iter_mut().zip(bytes).for_each(|(flag, &byte)| *flag = u8::from(byte != 0));
    } else if bits >= 8 {
        // Fresh pages cost more than the copy, and each thread can take its own.
        parallel_chunks(elements, 1, MIN_TASK_BYTES, |first, part| {
            part.copy_from_slice(&bytes[first..][..part.len()]);
        });
    } else {
        for (element, bit) in elements.iter_mut().zip((0..).step_by(bits)) {
            let pair = [bytes[bit / 8], bytes.get(bit / 8 + 1).copied().unwrap_or(0)];
            *element = (u16::from_le_bytes(pair) >> (bit % 8)) as u8 & ((1 << bits) - 1);
        }
    }
    Ok(tensor)
}
