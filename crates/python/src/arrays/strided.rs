//! Reading an array's memory, whatever its strides and alignment.

use std::sync::Arc;

use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

/// The memory of a numeric array, as equal runs of bytes.
pub(super) struct Strided {
    start: *const u8,
    /// The bytes in one run: the innermost axes, as far as they are contiguous.
    run: usize,
    /// The other axes as (length, stride in bytes), outermost first.
    axes: Vec<(usize, isize)>,
    _keep_alive: Py<PyUntypedArray>,
}

// SAFETY: the pointer is only read, and the array that it points into may be shared by threads.
unsafe impl Send for Strided {}
// SAFETY: as for `Send`.
unsafe impl Sync for Strided {}

/// The memory of an array whose elements lie in row-major order.
struct Contiguous(Strided);

impl AsRef<[u8]> for Contiguous {
    fn as_ref(&self) -> &[u8] {
        self.0.contiguous().unwrap_or_default()
    }
}

/// The memory of an array of numbers in row-major order, for a tensor to read where it lies.
pub(crate) fn borrow_contiguous(
    array: Bound<PyUntypedArray>,
) -> Option<Arc<dyn AsRef<[u8]> + Send + Sync>> {
    if array.is_empty() {
        return Some(Arc::new([]));
    }
    let memory = Strided::new(array);
    memory.axes.is_empty().then(|| Arc::new(Contiguous(memory)) as _)
}

impl Strided {
    pub(super) fn new(array: Bound<PyUntypedArray>) -> Self {
        let mut run = array.dtype().itemsize();
        let mut axes = Vec::new();
        for (&len, &stride) in array.shape().iter().zip(array.strides()).rev() {
            if len == 1 || (axes.is_empty() && usize::try_from(stride) == Ok(run)) {
                run *= len;
            } else {
                axes.push((len, stride));
            }
        }
        axes.reverse();
        // SAFETY: the pointer is to a live array object.
        let start =
            unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }.cast_const().cast();
        Self { start, run, axes, _keep_alive: array.unbind() }
    }

    /// Its memory, if it has elements and they lie in row-major order.
    pub(super) fn contiguous(&self) -> Option<&[u8]> {
        // SAFETY: the one run is all of the array's memory, which NumPy keeps while the array is
        // referenced. As with NumPy's own functions, no thread may write the array meanwhile.
        let memory = || unsafe { std::slice::from_raw_parts(self.start, self.run) };
        (self.axes.is_empty() && self.run > 0).then(memory)
    }

    /// Copies the elements in row-major order to `target`, which has exactly their size.
    pub(super) fn gather(&self, target: &mut [u8]) {
        let size = self.axes.iter().fold(self.run, |size, &(len, _)| size * len);
        assert_eq!(target.len(), size);
        if size > 0 {
            // SAFETY: NumPy guarantees that every index within the shape is readable, and keeps
            // the memory while the array is referenced. As with NumPy's own functions, a thread
            // that writes the array meanwhile leaves the values unspecified.
            unsafe { gather(self.start, &self.axes, target) }
        }
    }
}

/// # Safety
/// At each index of `axes` from `source`, an equal share of `target.len()` bytes must be readable.
unsafe fn gather(source: *const u8, axes: &[(usize, isize)], target: &mut [u8]) {
    let [(len, stride), inner @ ..] = axes else {
        // SAFETY: with no axes, the one share is the whole.
        return unsafe { source.copy_to_nonoverlapping(target.as_mut_ptr(), target.len()) };
    };
    // SAFETY: each call gets one index of the outermost axis, and its share of the target.
    unsafe {
        match (inner, target.len() / len) {
            ([], 1) => gather_elements::<1>(source, *stride, target),
            ([], 2) => gather_elements::<2>(source, *stride, target),
            ([], 4) => gather_elements::<4>(source, *stride, target),
            ([], 8) => gather_elements::<8>(source, *stride, target),
            (_, share) => {
                for (index, part) in (0..).zip(target.chunks_exact_mut(share)) {
                    gather(source.offset(index * stride), inner, part);
                }
            }
        }
    }
}

/// # Safety
/// `SIZE` bytes must be readable at each `stride` from `source`, as often as `target` holds them.
unsafe fn gather_elements<const SIZE: usize>(source: *const u8, stride: isize, target: &mut [u8]) {
    for (index, element) in (0..).zip(target.as_chunks_mut::<SIZE>().0) {
        // SAFETY: the caller's promise; an array of bytes needs no alignment.
        *element = unsafe { source.offset(index * stride).cast::<[u8; SIZE]>().read() };
    }
}
