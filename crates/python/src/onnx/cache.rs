//! A decoder's cache as an array.
//!
//! The array is a view of the tokens that the cache holds, with gaps for the spare room of each head.
//! Its base is the cache, which is how it is known when it comes back.

use doppio::onnx::KvCache;
use numpy::{PyArray4, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;

use crate::arrays::array_over;
use crate::error::Result;

#[pyclass(module = "doppio._doppio", frozen)]
struct CacheMemory {
    cache: KvCache,
    strides: [isize; 4],
}

pub(super) fn into_python(py: Python<'_>, cache: KvCache) -> Result<Bound<'_, PyAny>> {
    let (data, strides) = cache.with_buffer(|buffer| {
        let mut strides = [size_of::<f32>() as isize; 4];
        for axis in (0..3).rev() {
            strides[axis] = strides[axis + 1].saturating_mul(buffer.shape()[axis + 1] as isize);
        }
        buffer.data_mut::<f32>().map(|data| (data.as_mut_ptr(), strides))
    })?;
    let base = Bound::new(py, CacheMemory { cache: cache.clone(), strides })?.into_any();
    // SAFETY: the strides are the buffer's and the shape lies within it. The base keeps it in place,
    // and later steps write only past these tokens.
    unsafe { array_over(numpy::dtype::<f32>(py), cache.shape(), Some(&strides), data.cast(), base) }
}

/// The cache that an array is the whole of, if it is one.
pub(super) fn behind(value: &Bound<PyAny>) -> Option<KvCache> {
    let array = value.cast::<PyArray4<f32>>().ok()?;
    let base = array.getattr(intern!(value.py(), "base")).ok()?;
    let CacheMemory { cache, strides } = base.cast::<CacheMemory>().ok()?.get();
    (array.shape() == cache.shape() && array.strides() == strides).then(|| cache.clone())
}
