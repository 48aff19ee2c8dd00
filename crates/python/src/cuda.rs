//! What this build and this machine have of CUDA.

use pyo3::prelude::*;

/// How many CUDA devices this build can use.
#[pyfunction]
pub(crate) fn cuda_device_count() -> usize {
    #[cfg(feature = "cuda")]
    return doppio::cuda::device_count();
    #[cfg(not(feature = "cuda"))]
    0
}

/// Whether this build has CUDA, and this machine its driver. It also tells the back end where pip
/// may have put NVIDIA's other libraries.
#[cfg(feature = "cuda")]
pub(crate) fn find_cuda(py: Python) -> PyResult<bool> {
    let folders = py.import("sys")?.getattr("path")?.try_iter()?;
    let folders = Vec::from_iter(folders.filter_map(|folder| folder.ok()?.extract().ok()));
    doppio::cuda::__private::search_python_packages(folders);
    Ok(doppio::cuda::__private::has_driver())
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn find_cuda(_: Python) -> PyResult<bool> {
    Ok(false)
}

/// Why models cannot run on a CUDA device, if they cannot.
#[pyfunction]
pub(crate) fn cuda_problem(py: Python, number: u16) -> Option<String> {
    #[cfg(feature = "cuda")]
    let check = || doppio::cuda::__private::check_ready(number);
    #[cfg(not(feature = "cuda"))]
    let check = || doppio::tensor::Device::Cuda(number).check();
    py.detach(check).err().map(|error| format!("{error:#}"))
}
