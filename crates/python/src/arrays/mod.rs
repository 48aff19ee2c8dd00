//! NumPy arrays to tensors and back, with one copy that needs no GIL.
//!
//! In: make an [`ArraySource`] with the GIL, then release it and call [`ArraySource::copy_into`].
//! Out: copy or take the tensor without the GIL, then hand it to [`into_python`].

mod export;
mod recycler;
mod sequence;
mod source;
mod strided;

use doppio::tensor::DType;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

pub(crate) use export::{array_over, into_python, into_python_recycling, is_output, numbers};
pub(crate) use recycler::Recycler;
pub(crate) use sequence::Sequence;
pub(crate) use source::{ArraySource, as_array, as_byte_string, is_list};
pub(crate) use strided::borrow_contiguous;

/// The type of the tensor that an array of NumPy's type `descr` becomes, in either byte order.
pub(crate) fn dtype_of(descr: &Bound<PyArrayDescr>) -> PyResult<DType> {
    Ok(match (descr.kind(), descr.itemsize()) {
        (b'f', 2) => DType::F16,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'b', 1) => DType::Bool,
        (b'S' | b'U' | b'T' | b'O', _) => DType::String,
        _ => return Err(PyTypeError::new_err(format!("a tensor cannot hold {descr}"))),
    })
}
