//! `doppio.Sequence`

use doppio::tensor::__private::check_sequence_starts;
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::source::as_array;

/// An array whose rows are split into sequences.
///
/// Sequence `i` is `data[starts[i]:starts[i + 1]]`. For sequences of sequences, `starts` is a list
/// of such lists, outermost first.
#[pyclass(module = "doppio", frozen)]
pub(crate) struct Sequence {
    /// The rows of all the sequences.
    #[pyo3(get)]
    pub(crate) data: Py<PyUntypedArray>,
    /// Every level of starts, outermost first. There is at least one.
    #[pyo3(get)]
    pub(crate) levels: Vec<Vec<usize>>,
}

#[pymethods]
impl Sequence {
    #[new]
    fn new(data: &Bound<PyAny>, starts: &Bound<PyAny>) -> PyResult<Self> {
        let data = as_array(data)?;
        let levels: Vec<Vec<usize>> =
            starts.extract().map(|level| vec![level]).or_else(|_| starts.extract()).map_err(
                |_| PyValueError::new_err("sequence starts must be non-negative integers"),
            )?;
        let Some(mut items) = data.shape().first().copied() else {
            return Err(PyValueError::new_err("a scalar cannot be split into sequences"));
        };
        for level in levels.iter().rev() {
            check_sequence_starts(level, items)
                .map_err(|error| PyValueError::new_err(error.to_string()))?;
            items = level.len() - 1;
        }
        Ok(Self { data: data.unbind(), levels })
    }

    /// The row at which each innermost sequence starts, and then the number of rows.
    #[getter]
    pub(crate) fn starts(&self) -> Vec<usize> {
        self.levels.last().cloned().unwrap_or_default()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let data = self.data.bind(py).repr()?;
        Ok(match &self.levels[..] {
            [starts] => format!("Sequence({data}, {starts:?})"),
            levels => format!("Sequence({data}, {levels:?})"),
        })
    }
}
