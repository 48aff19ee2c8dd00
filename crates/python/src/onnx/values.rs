//! Between Python's values and those of an ONNX model.
//!
//! A tensor is an array, a sequence a list, a map a dict, and an optional without a value `None`.
//! Strings are `str`. The element types that NumPy lacks are those of `ml_dtypes`, which also gives
//! an element of fewer than eight bits a whole byte.

use std::sync::Weak;

use anyhow::{Context, bail};
use doppio::blob::Blob;
use doppio::onnx::{KvCache, Map, ValueType};
use doppio::tensor::{ByteString, DType, Tensor, with_dtype};
use numpy::{PyArray1, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

use crate::arrays::{
    ArraySource, Recycler, as_array, borrow_contiguous, dtype_of, is_list, numbers,
};
use crate::error::Result;

/// What the model is given. The predictor then checks it against the declared type.
pub(super) fn from_python(value: &Bound<PyAny>, declared: &ValueType) -> anyhow::Result<Blob> {
    Ok(match declared {
        _ if value.is_none() => Blob::default(),
        ValueType::Optional(inner) => from_python(value, inner)?,
        ValueType::Sequence(inner) if is_list(value) => {
            let items = value.try_iter()?;
            if let ValueType::Map(key, element) = **inner {
                let maps = items.map(|item| map(&item?, key, element));
                Blob::new(maps.collect::<anyhow::Result<Vec<_>>>()?)
            } else {
                let tensors = items.map(|item| tensor(&item?, inner.fact().dtype));
                Blob::new(tensors.collect::<anyhow::Result<Vec<_>>>()?)
            }
        }
        &ValueType::Map(key, element) => Blob::new(map(value, key, element)?),
        _ => tensor(value, declared.fact().dtype)?.into(),
    })
}

fn map(value: &Bound<PyAny>, key: DType, element: DType) -> anyhow::Result<Map> {
    let Ok(dict) = value.cast::<PyDict>() else {
        bail!("expected a dict, found {}", value.get_type().name()?);
    };
    Ok(Map {
        keys: tensor(&dict.keys(), Some(key))?,
        values: tensor(&dict.values(), Some(element))?,
    })
}

/// A list takes the declared type. An array keeps its own, and is read in place where it can be.
fn tensor(value: &Bound<PyAny>, declared: Option<DType>) -> anyhow::Result<Tensor> {
    let py = value.py();
    let numpy = |function| py.import(intern!(py, "numpy"))?.getattr(function);
    let array: Bound<PyUntypedArray> = match declared {
        Some(dtype) if is_list(value) => {
            as_array(&numpy("array")?.call1((value, descr(py, dtype)?))?)?
        }
        _ => as_array(value)?,
    };
    let found = array.dtype();
    let dtype = match dtype_of(&found) {
        // A byte that NumPy takes for true may be any but 0.
        Ok(DType::String | DType::Bool) => return ArraySource::new(&array)?.to_tensor(),
        Ok(dtype) => dtype,
        Err(refusal) => DType::from_name(&found.getattr("name")?.to_string()).ok_or(refusal)?,
    };
    let shape = array.shape().to_vec();
    let array = match found.is_native_byteorder() != Some(false) && array.is_c_contiguous() {
        true => array,
        false => as_array(&array.call_method1("astype", (descr(py, dtype)?, "C"))?)?,
    };
    let memory = borrow_contiguous(array).context("the array is not contiguous")?;
    Tensor::from_shared_bytes(dtype, &shape, memory, 0)
}

fn descr(py: Python<'_>, dtype: DType) -> anyhow::Result<Bound<'_, PyArrayDescr>> {
    match dtype {
        DType::String => Ok(PyArrayDescr::object(py)),
        DType::Complex64 | DType::Complex128 => Ok(PyArrayDescr::new(py, dtype.name())?),
        _ if dtype.has_element() && dtype != DType::BF16 => {
            with_dtype!(dtype, T in scalars => Ok(numpy::dtype::<T>(py)))
        }
        _ => {
            let types = py.import("ml_dtypes");
            let types = types.with_context(|| format!("{dtype} needs the package ml_dtypes"))?;
            Ok(PyArrayDescr::new(py, types.getattr(dtype.name())?)?)
        }
    }
}

/// A tensor's memory goes to its array, and to `recycler` once no array uses it.
pub(super) fn into_python(
    py: Python<'_>,
    mut value: Blob,
    recycler: Weak<Recycler>,
) -> Result<Bound<'_, PyAny>> {
    let list = |items: Result<Vec<_>>| Ok(PyList::new(py, items?)?.into_any());
    if let Some(tensor) = value.downcast_mut::<Tensor>() {
        array(py, std::mem::take(tensor), recycler)
    } else if let Some(cache) = value.downcast_ref::<KvCache>() {
        super::cache::into_python(py, cache.clone())
    } else if let Some(tensors) = value.downcast_mut::<Vec<Tensor>>() {
        list(tensors.drain(..).map(|tensor| array(py, tensor, Weak::new())).collect())
    } else if let Some(map) = value.downcast_mut::<Map>() {
        dict(py, std::mem::take(map))
    } else if let Some(maps) = value.downcast_mut::<Vec<Map>>() {
        list(maps.drain(..).map(|map| dict(py, map)).collect())
    } else {
        Ok(py.None().into_bound(py))
    }
}

fn array(py: Python<'_>, tensor: Tensor, recycler: Weak<Recycler>) -> Result<Bound<'_, PyAny>> {
    if tensor.dtype() != DType::String {
        return numbers(descr(py, tensor.dtype())?, tensor, recycler);
    }
    let text = |bytes: &ByteString| PyString::new(py, &String::from_utf8_lossy(bytes)).into_any();
    let texts = PyArray1::from_iter(py, tensor.data()?.iter().map(|bytes| text(bytes).unbind()));
    Ok(texts.call_method1("reshape", (tensor.shape(),))?)
}

fn dict(py: Python<'_>, Map { keys, values }: Map) -> Result<Bound<'_, PyAny>> {
    let items = |tensor| -> Result<_> {
        Ok(array(py, tensor, Weak::new())?.call_method0(intern!(py, "tolist"))?.try_iter()?)
    };
    let dict = PyDict::new(py);
    for (key, value) in items(keys)?.zip(items(values)?) {
        dict.set_item(key?, value?)?;
    }
    Ok(dict.into_any())
}
