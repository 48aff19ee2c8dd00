//! `doppio._doppio`, the native half of the Python package.
//!
//! One rule rules out deadlock: no thread waits for a blob while it holds the GIL. Nor does
//! one wait for the GIL while it holds a lock, as `os.fork` holds the GIL and waits for locks.

mod arrays;
mod blob;
mod cuda;
mod error;
mod feed_queue;
mod function;
mod gradient;
mod graph;
mod interrupt;
#[cfg(feature = "mpi")]
mod mpi;
mod onnx;
mod predictor;
mod python_op;
mod queue_stats;
mod serving;
mod shapes;
mod storage;
mod value;
mod workspace;

use pyo3::prelude::*;

/// The names of the operator types that are linked in, sorted.
#[pyfunction]
fn registered_operators() -> Vec<&'static str> {
    doppio::net::operators()
        .filter(|schema| !schema.is_internal())
        .map(|schema| schema.name())
        .collect()
}

/// The known name that a slip in typing would turn into `unknown`, if there is one.
#[pyfunction]
fn likely_name(unknown: &str, known: Vec<String>) -> Option<String> {
    doppio_spelling::likely_name(unknown, known.iter().map(String::as_str)).map(str::to_owned)
}

/// How many threads the CPU kernels use.
#[pyfunction]
fn num_threads() -> usize {
    doppio::num_threads()
}

/// Sets how many threads the CPU kernels use, up to 256. Zero restores the default.
#[pyfunction]
fn set_num_threads(py: Python, count: usize) {
    py.detach(|| doppio::set_num_threads(count));
}

/// The native half of doppio. Use it through the package's public modules.
#[pymodule]
fn _doppio(module: &Bound<PyModule>) -> PyResult<()> {
    doppio::limits::check_environment()
        .map_err(|error| pyo3::exceptions::PyValueError::new_err(error.to_string()))?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(registered_operators, module)?)?;
    module.add_function(wrap_pyfunction!(likely_name, module)?)?;
    module.add("has_cuda", cuda::find_cuda(module.py())?)?;
    module.add_function(wrap_pyfunction!(cuda::cuda_problem, module)?)?;
    module.add_function(wrap_pyfunction!(cuda::cuda_device_count, module)?)?;
    module.add_function(wrap_pyfunction!(num_threads, module)?)?;
    module.add_function(wrap_pyfunction!(set_num_threads, module)?)?;
    module.add_function(wrap_pyfunction!(queue_stats::queue_stats, module)?)?;
    module.add_function(wrap_pyfunction!(gradient::backward_pass, module)?)?;
    module.add_function(wrap_pyfunction!(gradient::operator_gradient, module)?)?;
    module.add_function(wrap_pyfunction!(shapes::infer_shapes, module)?)?;
    module.add_function(wrap_pyfunction!(storage::decode_tensor, module)?)?;
    module.add_function(wrap_pyfunction!(storage::encode_tensor, module)?)?;
    module.add_function(wrap_pyfunction!(storage::read_safetensors, module)?)?;
    module.add_function(wrap_pyfunction!(storage::read_stored_model, module)?)?;
    module.add_function(wrap_pyfunction!(storage::write_safetensors, module)?)?;
    module.add_class::<arrays::Sequence>()?;
    module.add_class::<blob::PyBlob>()?;
    module.add_class::<feed_queue::FeedQueue>()?;
    module.add_class::<feed_queue::Producer>()?;
    module.add_class::<interrupt::Interrupter>()?;
    module.add_class::<queue_stats::QueueStats>()?;
    module.add_class::<function::PyFunction>()?;
    module.add_class::<graph::PyGraph>()?;
    #[cfg(feature = "mpi")]
    module.add_class::<mpi::PyCheckpoint>().and_then(|()| module.add_class::<mpi::PyJob>())?;
    module.add_class::<onnx::OnnxSession>()?;
    module.add_class::<onnx::StopFlag>()?;
    module.add_function(wrap_pyfunction!(onnx::set_onnx_seed, module)?)?;
    module.add_class::<predictor::PyPredictor>()?;
    module.add_class::<serving::Batcher>()?;
    module.add_class::<storage::DbCursor>()?;
    module.add_class::<storage::DbWriter>()?;
    module.add_class::<workspace::PyWorkspace>()?;
    Ok(())
}
