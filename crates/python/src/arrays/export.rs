//! From a tensor to Python.

use std::ffi::c_int;
use std::ptr;
use std::sync::Weak;

use anyhow::Context;
use doppio::tensor::{ByteString, DType, Device, Shape, Tensor, with_dtype};
use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NpyTypes, get_type_object, npy_intp};
use numpy::{PY_ARRAY_API, PyArray1, PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::{Recycler, Sequence};
use crate::error::Result;

/// The `base` of an array whose memory is a tensor's.
#[pyclass(module = "doppio._doppio", frozen)]
struct TensorMemory(Tensor, Weak<Recycler>);

impl Drop for TensorMemory {
    fn drop(&mut self) {
        if let Some(recycler) = self.1.upgrade() {
            recycler.give(std::mem::take(&mut self.0));
        }
    }
}

/// An array that takes over the memory of `tensor`, or a [`Sequence`] if it has offsets.
pub(crate) fn into_python(py: Python<'_>, tensor: Tensor) -> Result<Bound<'_, PyAny>> {
    into_python_recycling(py, tensor, Weak::new())
}

/// Like [`into_python`], and hands the memory to `recycler` once no array uses it.
pub(crate) fn into_python_recycling(
    py: Python<'_>,
    mut tensor: Tensor,
    recycler: Weak<Recycler>,
) -> Result<Bound<'_, PyAny>> {
    if !tensor.device().is_host() {
        tensor = tensor.to_device(Device::Cpu)?;
    }
    let levels = tensor.offsets().to_vec();
    let array = if tensor.dtype() == DType::String {
        strings(py, &tensor)
    } else {
        let descr = with_dtype!(tensor.dtype(), T in scalars => anyhow::Ok(numpy::dtype::<T>(py)))?;
        numbers(descr, tensor, recycler)
    }?;
    if levels.is_empty() {
        return Ok(array);
    }
    let data = array.cast_into().map_err(PyErr::from)?.unbind();
    Ok(Bound::new(py, Sequence { data, levels })?.into_any())
}

fn strings<'py>(py: Python<'py>, tensor: &Tensor) -> Result<Bound<'py, PyAny>> {
    let items = tensor.data::<ByteString>()?.iter();
    let array =
        PyArray1::from_iter(py, items.map(|item| PyBytes::new(py, item).into_any().unbind()));
    Ok(array.call_method1("reshape", (tensor.shape(),))?)
}

/// An array that takes over the memory of `tensor`. `descr` must have the size of its elements.
pub(crate) fn numbers(
    descr: Bound<'_, PyArrayDescr>,
    mut tensor: Tensor,
    recycler: Weak<Recycler>,
) -> Result<Bound<'_, PyAny>> {
    let py = descr.py();
    assert!(descr.itemsize() == tensor.dtype().size() && !descr.has_object());
    let shape = Shape::from(tensor.shape());
    let data = tensor.bytes_mut().context("expected numbers on the host")?.as_mut_ptr();
    let base = Bound::new(py, TensorMemory(tensor, recycler))?.into_any();
    // SAFETY: the type and shape describe the tensor's memory, which stays where it is when the
    // tensor moves, and which nothing else uses once the array owns it through its base.
    unsafe { array_over(descr, &shape, None, data, base) }
}

/// Whether `value` is an array that took over a tensor's memory.
pub(crate) fn is_output(value: &Bound<PyAny>) -> bool {
    value.getattr("base").is_ok_and(|base| base.is_instance_of::<TensorMemory>())
}

/// An array of the memory at `data`. Without `strides`, which count bytes, it is in row-major order.
///
/// # Safety
/// Each element must be valid to read and write for as long as `base` exists.
pub(crate) unsafe fn array_over<'py>(
    descr: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    strides: Option<&[isize]>,
    data: *mut u8,
    base: Bound<'py, PyAny>,
) -> Result<Bound<'py, PyAny>> {
    let py = descr.py();
    assert!(strides.is_none_or(|strides| strides.len() == shape.len()));
    let rank = c_int::try_from(shape.len())?;
    // SAFETY: NumPy only reads the dimensions and strides, and refuses dimensions that are negative
    // as `npy_intp`. Both calls take over the reference that they are given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_dtype_ptr(),
            rank,
            shape.as_ptr().cast::<npy_intp>().cast_mut(),
            strides.map_or(ptr::null_mut(), |strides| strides.as_ptr().cast_mut()),
            data.cast(),
            NPY_ARRAY_WRITEABLE,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) < 0 {
            return Err(PyErr::fetch(py).into());
        }
        Ok(array)
    }
}
