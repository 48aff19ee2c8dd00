//! Tensors to and from `TensorProto`.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use doppio_tensor::{ByteString, DType, Device, Element, Tensor, element_count, f16, with_dtype};

use crate::TensorProto;
use crate::tensor_proto::{DataType, Segment, SerializationFormat};

const TYPES: [(DataType, DType); 12] = [
    (DataType::Float, DType::F32),
    (DataType::Int32, DType::I32),
    (DataType::String, DType::String),
    (DataType::Bool, DType::Bool),
    (DataType::Uint8, DType::U8),
    (DataType::Byte, DType::U8),
    (DataType::Int8, DType::I8),
    (DataType::Uint16, DType::U16),
    (DataType::Int16, DType::I16),
    (DataType::Int64, DType::I64),
    (DataType::Float16, DType::F16),
    (DataType::Double, DType::F64),
];

impl DataType {
    /// The element type that this stands for, if any.
    pub fn dtype(self) -> Option<DType> {
        TYPES.iter().find(|(stored, _)| *stored == self).map(|&(_, dtype)| dtype)
    }

    /// The name of an element type in files. `uint32` and `uint64` have none.
    pub fn from_dtype(dtype: DType) -> Option<Self> {
        TYPES.iter().find(|(_, known)| *known == dtype).map(|&(stored, _)| stored)
    }
}

impl TensorProto {
    /// A copy of a tensor on any device, without its sequence offsets.
    ///
    /// ```
    /// use doppio_proto::{Definition, TensorProto};
    /// use doppio_tensor::Tensor;
    ///
    /// let tensor = Tensor::from_slice(&[2], &[3i64, 4])?;
    /// let stored = TensorProto::from_tensor(&tensor)?.to_binary();
    /// assert_eq!(TensorProto::from_binary(&stored)?.to_tensor()?, tensor);
    /// # anyhow::Ok(())
    /// ```
    ///
    /// # Errors
    /// For `uint32` and `uint64`, which the format lacks.
    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        if !tensor.device().is_host() {
            return Self::from_tensor(&tensor.to_device(Device::Cpu)?);
        }
        Ok(Self { segment: None, ..Self::from_segment(tensor, 0..tensor.len())? })
    }

    /// One chunk of a host tensor: the elements in `range`, with the shape of the whole.
    ///
    /// # Errors
    /// As [`from_tensor`](Self::from_tensor), or if `range` is not within the tensor.
    pub fn from_segment(tensor: &Tensor, range: Range<usize>) -> Result<Self> {
        fn part<T: Element>(tensor: &Tensor, range: Range<usize>) -> Result<&[T]> {
            let outside = || anyhow!("{tensor} has no elements {range:?}");
            tensor.data()?.get(range.clone()).ok_or_else(outside)
        }

        let dtype = tensor.dtype();
        let data_type = DataType::from_dtype(dtype)
            .with_context(|| format!("Caffe2's format cannot store {dtype}; cast it to int64"))?;
        let mut proto = Self {
            dims: tensor.shape().iter().map(|&dim| dim as i64).collect(),
            data_type: Some(data_type.into()),
            segment: Some(Segment { begin: range.start as i64, end: range.end as i64 }),
            ..Self::default()
        };
        match dtype {
            DType::F32 => proto.float_data = part(tensor, range)?.to_vec(),
            DType::F64 => proto.double_data = part(tensor, range)?.to_vec(),
            DType::I64 => proto.int64_data = part(tensor, range)?.to_vec(),
            DType::String => proto.string_data = part(tensor, range)?.to_vec(),
            _ => {
                proto.int32_data = with_dtype!(dtype, T in [i32, i16, u16, i8, u8, bool, f16] => {
                    anyhow::Ok(part::<T>(tensor, range)?.iter().map(|x| x.to_stored()).collect())
                })?;
            }
        }
        Ok(proto)
    }

    /// The tensor, on the CPU.
    ///
    /// # Errors
    /// If the type is unknown, or the number of elements does not match the shape.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let (shape, elements) = (self.shape()?, self.element_range()?);
        ensure!(
            elements.len() == element_count(&shape)?,
            "it is only a chunk: elements {elements:?} of shape {shape:?}"
        );
        let mut tensor = Tensor::zeros(self.dtype()?, &shape)?;
        self.copy_to(&mut tensor, 0)?;
        Ok(tensor)
    }

    /// The type of the elements. A tensor that was never given a type counts as `float32`.
    ///
    /// # Errors
    /// If the stored type is not that of a tensor.
    pub fn dtype(&self) -> Result<DType> {
        let number = self.data_type.unwrap_or(DataType::Float.into());
        match DataType::try_from(number) {
            Ok(DataType::Undefined) => Ok(DType::F32),
            Ok(known) => known
                .dtype()
                .with_context(|| format!("data type {} is not supported", known.as_str_name())),
            Err(_) => bail!("unknown data type {number}"),
        }
    }

    /// The shape of the whole tensor.
    ///
    /// # Errors
    /// If a dimension is negative.
    pub fn shape(&self) -> Result<Vec<usize>> {
        let dims: Result<_, _> = self.dims.iter().map(|&dim| usize::try_from(dim)).collect();
        dims.map_err(|_| anyhow!("shape {:?} has a negative dimension", self.dims))
    }

    /// Which of the whole tensor's elements this message holds.
    ///
    /// # Errors
    /// If the shape, the segment and the stored data do not agree. Nothing is allocated for a
    /// message that only claims to be large.
    pub fn element_range(&self) -> Result<Range<usize>> {
        let total = element_count(&self.shape()?)?;
        let range = match self.segment {
            None => 0..total,
            Some(Segment { begin, end }) => {
                ensure!(
                    0 <= begin && begin <= end && end as u64 <= total as u64,
                    "segment {begin}..{end} is not within shape {:?}",
                    self.dims
                );
                begin as usize..end as usize
            }
        };
        let (dtype, expected) = (self.dtype()?, range.len());
        let found = match self.packed()? {
            Some((bytes, size)) if bytes.len().is_multiple_of(size) => bytes.len() / size,
            Some((bytes, _)) => bail!("{} bytes are no whole number of {dtype}", bytes.len()),
            None if dtype == DType::F32 => self.float_data.len(),
            None if dtype == DType::F64 => self.double_data.len(),
            None if dtype == DType::I64 => self.int64_data.len(),
            None if dtype == DType::String => self.string_data.len(),
            None => self.int32_data.len(),
        };
        ensure!(found == expected, "{dtype}{:?} needs {expected} values, found {found}", self.dims);
        Ok(range)
    }

    /// The elements and the size of one, if they are stored as bytes.
    fn packed(&self) -> Result<Option<(&[u8], usize)>> {
        let dtype = self.dtype()?;
        let mut fields = [self.raw_data(), self.byte_data()].into_iter();
        let bytes = fields.find(|bytes| !bytes.is_empty() && dtype != DType::String);
        match SerializationFormat::try_from(self.data_format() as i32) {
            Ok(SerializationFormat::FmtProtobuf) => Ok(bytes.map(|bytes| (bytes, dtype.size()))),
            Ok(SerializationFormat::FmtBfloat16) if dtype == DType::F32 => {
                Ok(Some((self.raw_data(), 2)))
            }
            _ => bail!("unknown data format {} for {dtype}", self.data_format()),
        }
    }

    /// Copies this message's elements into a host tensor of their type, from element `start` on.
    ///
    /// This assembles a tensor from its chunks, or a batch from its records.
    ///
    /// # Errors
    /// As [`element_range`](Self::element_range), or if `tensor` has another type or too few elements.
    pub fn copy_to(&self, tensor: &mut Tensor, start: usize) -> Result<()> {
        let (dtype, count) = (self.dtype()?, self.element_range()?.len());
        dtype.check_one_of(&[tensor.dtype()])?;
        let range = start..start.saturating_add(count);
        ensure!(range.end <= tensor.len(), "{tensor} has no elements {range:?}");

        if let Some((bytes, size)) = self.packed()? {
            return unpack(bytes, size, tensor, range);
        }
        match dtype {
            DType::F32 => tensor.data_mut()?[range].copy_from_slice(&self.float_data),
            DType::F64 => tensor.data_mut()?[range].copy_from_slice(&self.double_data),
            DType::I64 => tensor.data_mut()?[range].copy_from_slice(&self.int64_data),
            DType::String => {
                tensor.data_mut::<ByteString>()?[range].clone_from_slice(&self.string_data);
            }
            _ => with_dtype!(dtype, T in [i32, i16, u16, i8, u8, bool, f16] => {
                for (element, &stored) in tensor.data_mut()?[range].iter_mut().zip(&self.int32_data) {
                    *element = T::from_stored(stored);
                }
                anyhow::Ok(())
            })?,
        }
        Ok(())
    }
}

/// Copies little-endian elements of `stored_size` bytes each.
fn unpack(
    bytes: &[u8],
    stored_size: usize,
    tensor: &mut Tensor,
    range: Range<usize>,
) -> Result<()> {
    let (dtype, size) = (tensor.dtype(), tensor.dtype().size());
    let memory = tensor.bytes_mut().context("the tensor is not on the host")?;
    let target = &mut memory[range.start * size..range.end * size];
    if stored_size == size {
        target.copy_from_slice(bytes);
    } else {
        for (element, upper_half) in target.chunks_exact_mut(4).zip(bytes.chunks_exact(2)) {
            element.copy_from_slice(&[0, 0, upper_half[0], upper_half[1]]);
        }
    }
    if dtype == DType::Bool {
        target.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if cfg!(target_endian = "big") {
        target.chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
    Ok(())
}

/// An element that is stored in `int32_data`.
trait Small: Copy {
    fn to_stored(self) -> i32;
    fn from_stored(stored: i32) -> Self;
}

macro_rules! small {
    ($($ty:ty: $widen:expr, $narrow:expr;)+) => {$(
        impl Small for $ty {
            fn to_stored(self) -> i32 {
                $widen(self)
            }

            fn from_stored(stored: i32) -> Self {
                $narrow(stored)
            }
        }
    )+};
}

small! {
    i32: i32::from, i32::from;
    i16: i32::from, |stored| stored as i16;
    u16: i32::from, |stored| stored as u16;
    i8: i32::from, |stored| stored as i8;
    u8: i32::from, |stored| stored as u8;
    bool: i32::from, |stored| stored != 0;
    f16: |value: f16| i32::from(value.to_bits()), |stored| f16::from_bits(stored as u16);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Definition;

    fn parse(text: &str) -> Result<Tensor> {
        TensorProto::from_text(text)?.to_tensor()
    }

    #[test]
    fn every_storable_type_and_shape_comes_back() -> Result<()> {
        for (_, dtype) in TYPES {
            for shape in [&[][..], &[0, 3], &[2, 3]] {
                let mut tensor = Tensor::zeros(dtype, shape)?;
                let bytes = tensor.bytes_mut().unwrap_or_default().iter_mut();
                for (index, byte) in bytes.enumerate() {
                    *byte = if dtype == DType::Bool { index % 2 } else { 190 - index } as u8;
                }
                assert_eq!(TensorProto::from_tensor(&tensor)?.to_tensor()?, tensor);
            }
        }
        Ok(())
    }

    #[test]
    fn chunks_assemble_in_any_order() -> Result<()> {
        let whole = Tensor::from_slice(&[5], &[1, 2, 3, 4, 5])?;
        let mut assembled = Tensor::zeros(DType::I32, &[5])?;
        for range in [3..5, 0..3] {
            let chunk = TensorProto::from_segment(&whole, range)?;
            assert!(chunk.to_tensor().is_err());
            chunk.copy_to(&mut assembled, chunk.element_range()?.start)?;
        }
        assert_eq!(assembled, whole);
        Ok(())
    }

    #[test]
    fn elements_may_be_stored_as_bytes() -> Result<()> {
        let cases = [
            (r#"data_type: BYTE byte_data: "\377""#, Tensor::scalar(255_u8)),
            (r#"data_type: INT16 byte_data: "\376\377""#, Tensor::scalar(-2_i16)),
            (r#"data_type: BOOL byte_data: "\7""#, Tensor::scalar(true)),
            (r#"raw_data: "\0\0\300\77""#, Tensor::scalar(1.5_f32)),
            (r#"data_format: 1 raw_data: "\300\77""#, Tensor::scalar(1.5_f32)),
        ];
        for (text, expected) in cases {
            assert_eq!(parse(text)?, expected, "{text}");
        }
        Ok(())
    }

    #[test]
    fn inconsistent_messages_are_refused() {
        let cases = [
            ("dims: [1000000, 1000000] float_data: 1", "needs 1000000000000 values, found 1"),
            ("dims: -1", "negative dimension"),
            ("data_type: 99", "unknown data type 99"),
            ("data_type: REBATCHING_BUFFER", "not supported"),
            ("dims: 2 segment { begin: 1 end: 3 }", "not within shape [2]"),
            ("raw_data: 'abc'", "3 bytes are no whole number of float32"),
            ("data_type: INT32 data_format: 1", "unknown data format 1"),
        ];
        for (text, message) in cases {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
