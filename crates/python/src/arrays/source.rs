//! From Python to a tensor.

use anyhow::Result;
use doppio::tensor::__private::TensorInternals;
use doppio::tensor::{ByteString, DType, Device, Shape, Tensor};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString, PyTuple};

use super::strided::Strided;
use super::{Sequence, dtype_of};

/// A Python value that is ready to be copied into a tensor without the GIL.
///
/// It takes an array of any layout, a [`Sequence`], a DLPack object on the CPU, and whatever
/// `numpy.asarray` takes.
pub(crate) struct ArraySource {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    pub(crate) offsets: Vec<Vec<usize>>,
    elements: Elements,
}

enum Elements {
    Numbers { memory: Strided, swapped: bool },
    Strings(Vec<ByteString>),
}

impl ArraySource {
    pub(crate) fn new(value: &Bound<PyAny>) -> PyResult<Self> {
        let (array, offsets) = match value.cast::<Sequence>().map(Bound::get) {
            Ok(sequence) => (sequence.data.bind(value.py()).clone(), sequence.levels.clone()),
            Err(_) => (as_array(value)?, Vec::new()),
        };
        let descr = array.dtype();
        let dtype = dtype_of(&descr)?;
        let shape = Shape::from_slice(array.shape());
        let elements = if dtype == DType::String {
            Elements::Strings(strings(&array)?)
        } else {
            let swapped = descr.is_native_byteorder() == Some(false);
            Elements::Numbers { memory: Strided::new(array), swapped }
        };
        Ok(Self { dtype, shape, offsets, elements })
    }

    /// Makes `tensor` a copy on `device`, reusing its memory.
    pub(crate) fn copy_into(&self, tensor: &mut Tensor, device: Device) -> Result<()> {
        let device = if self.dtype == DType::String { Device::Cpu } else { device };
        tensor.resize_on(device, self.dtype, &self.shape)?;
        if device != Device::Cpu
            && let Elements::Numbers { memory, swapped: false } = &self.elements
            && let Some(bytes) = memory.contiguous().filter(|_| self.dtype != DType::Bool)
        {
            tensor.upload(bytes)?;
            return tensor.set_offsets(&self.offsets);
        }
        if !device.is_host() {
            // Gathering into pinned memory saves a copy, but that memory is cached for good.
            const MAX_PINNED_BYTES: usize = 64 << 20;
            let mut staged = Tensor::default();
            let is_small = tensor.size_bytes() <= MAX_PINNED_BYTES;
            self.copy_into(&mut staged, if is_small { Device::Pinned } else { Device::Cpu })?;
            return tensor.copy_on(device, &staged);
        }
        match &self.elements {
            Elements::Strings(strings) => tensor.data_mut()?.clone_from_slice(strings),
            Elements::Numbers { memory, swapped } => {
                let bytes = tensor.bytes_mut().expect("numbers on the host are bytes");
                memory.gather(bytes);
                if *swapped {
                    bytes.chunks_exact_mut(self.dtype.size()).for_each(<[u8]>::reverse);
                }
                if self.dtype == DType::Bool {
                    // A view of bytes as bools may hold any value.
                    bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
                }
            }
        }
        tensor.set_offsets(&self.offsets)
    }

    /// A new copy on the CPU.
    pub(crate) fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::default();
        self.copy_into(&mut tensor, Device::Cpu)?;
        Ok(tensor)
    }
}

/// `value` as an array, sharing its memory where it has any.
pub(crate) fn as_array<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyUntypedArray>> {
    if let Ok(array) = value.cast::<PyUntypedArray>() {
        return Ok(array.clone());
    }
    let py = value.py();
    let convert = if value.hasattr(intern!(py, "__dlpack__"))? { "from_dlpack" } else { "asarray" };
    Ok(py.import(intern!(py, "numpy"))?.call_method1(convert, (value,))?.cast_into()?)
}

pub(crate) fn is_list(value: &Bound<PyAny>) -> bool {
    value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()
}

/// The contents of `value`, if it is `bytes` or `str`.
pub(crate) fn as_byte_string(value: &Bound<PyAny>) -> PyResult<Option<ByteString>> {
    Ok(if let Ok(bytes) = value.cast::<PyBytes>() {
        Some(bytes.as_bytes().to_vec())
    } else if let Ok(text) = value.cast::<PyString>() {
        Some(text.to_cow()?.into_owned().into_bytes())
    } else {
        None
    })
}

fn strings(array: &Bound<PyUntypedArray>) -> PyResult<Vec<ByteString>> {
    let bytes_of = |item: Bound<PyAny>| {
        let Some(bytes) = as_byte_string(&item)? else {
            let found = item.get_type().name()?;
            let message = format!("expected numbers, bytes or str, found {found}");
            return Err(PyTypeError::new_err(message));
        };
        Ok(bytes)
    };
    array.getattr("flat")?.try_iter()?.map(|item| bytes_of(item?)).collect()
}
