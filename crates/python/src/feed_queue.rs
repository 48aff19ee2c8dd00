//! `doppio.FeedQueue`, but for its `start`.

use std::sync::Arc;

use doppio::queue::{self, Closed, FeedSource, TimedOut, Wait};
use doppio::tensor::{DType, Device, Tensor};
use numpy::PyArrayDescr;
use pyo3::exceptions::{PyBaseException, PyTimeoutError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::arrays::{ArraySource, Recycler, dtype_of, into_python_recycling, is_list};
use crate::error::{Error, Result, raised};
use crate::interrupt::{run_interruptibly, timeout_of};
use crate::queue_stats::QueueStats;

/// A bounded queue of batches of arrays.
#[pyclass(module = "doppio._doppio", frozen, subclass)]
pub(crate) struct FeedQueue {
    pub(crate) queue: queue::FeedQueue,
    /// For each field, the memory of popped arrays that Python has finished with.
    recyclers: Vec<Arc<Recycler>>,
}

#[pymethods]
impl FeedQueue {
    #[new]
    #[pyo3(signature = (capacity, shapes, dtypes=None, place="cpu"))]
    fn new(
        capacity: i64,
        shapes: Vec<Option<Vec<Option<i64>>>>,
        dtypes: Option<Vec<Option<Bound<PyAny>>>>,
        place: &str,
    ) -> PyResult<Self> {
        let dtypes = dtypes.unwrap_or_else(|| vec![None; shapes.len()]);
        if dtypes.len() != shapes.len() {
            let shapes = shapes.len();
            let dtypes = dtypes.len();
            return Err(PyValueError::new_err(format!(
                "found {shapes} shapes, but {dtypes} dtypes"
            )));
        }
        let mut builder = queue::FeedQueue::builder(usize::try_from(capacity).unwrap_or(0))
            .device(place.parse().map_err(raised::<PyValueError>)?);
        for (shape, dtype) in shapes.iter().zip(dtypes) {
            let dtype = dtype.map(|dtype| dtype_of(&PyArrayDescr::new(dtype.py(), &dtype)?));
            let dtype = dtype.transpose()?;
            builder = match shape {
                Some(shape) => {
                    let shape: Vec<_> = shape.iter().map(|size| size.unwrap_or(-1)).collect();
                    builder.field(&shape, dtype)
                }
                None => builder.free_field(dtype),
            };
        }
        let queue = builder.build().map_err(raised::<PyValueError>)?;
        // Beside those queued, the producer and the consumer each hold a batch.
        let recyclers = shapes.iter().map(|_| Recycler::new(queue.capacity() + 2).into()).collect();
        Ok(Self { queue, recyclers })
    }

    /// Copies a batch in, waiting for room. Returns false if the queue is closed.
    ///
    /// A batch that does not fit the declared fields raises `ValueError`, and a wait of more than
    /// `timeout` seconds `TimeoutError`.
    #[pyo3(signature = (batch, timeout=None))]
    fn push(&self, batch: &Bound<PyAny>, timeout: Option<f64>) -> Result<bool> {
        push(
            batch,
            timeout,
            &self.recyclers,
            |batch| self.queue.check(batch),
            |batch, wait| self.queue.push(batch, wait),
        )
    }

    /// Waits for a batch, as a list of arrays. Returns `None` once the queue is closed and empty.
    #[pyo3(signature = (timeout=None))]
    fn pop<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<f64>,
    ) -> Result<Option<Vec<Bound<'py, PyAny>>>> {
        let Some(batch) = waiting(py, timeout, |wait| self.queue.pop(wait))? else {
            return Ok(None);
        };
        let fields = batch.into_iter().zip(&self.recyclers);
        let arrays = fields
            .map(|(tensor, recycler)| into_python_recycling(py, tensor, Arc::downgrade(recycler)));
        arrays.collect::<Result<_>>().map(Some)
    }

    /// Refuses further pushes. Consumers get the queued batches, and then `error` if there is one.
    #[pyo3(signature = (error=None))]
    fn close(&self, error: Option<&Bound<PyAny>>) {
        match error {
            Some(error) => self.queue.close_with_error(failure(error)),
            None => self.queue.close(),
        }
    }

    /// Starts a new epoch, open and empty. A thread from an earlier `start` pushes no more.
    fn reopen(&self) {
        self.queue.reopen();
    }

    /// What has passed through the queue, and who waited.
    fn stats(&self) -> QueueStats {
        QueueStats::from(&self.queue.stats())
    }

    /// How many batches it can hold.
    #[getter]
    fn capacity(&self) -> usize {
        self.queue.capacity()
    }

    /// Whether it is closed. It may still hold batches.
    #[getter]
    fn closed(&self) -> bool {
        self.queue.is_closed()
    }

    fn __len__(&self) -> usize {
        self.queue.len()
    }

    fn _producer(&self) -> Producer {
        Producer(self.queue.producer(), self.recyclers.clone())
    }
}

/// Pushes one epoch of a queue, without keeping it open for a consumer that is gone.
#[pyclass(module = "doppio._doppio", frozen)]
pub(crate) struct Producer(queue::Producer, Vec<Arc<Recycler>>);

#[pymethods]
impl Producer {
    fn push(&self, batch: &Bound<PyAny>) -> Result<bool> {
        push(
            batch,
            None,
            &self.1,
            |batch| self.0.check(batch),
            |batch, wait| self.0.push(batch, wait),
        )
    }

    fn finish(&self, error: Option<&Bound<PyAny>>) {
        self.0.finish(error.map(failure).map_or(Ok(()), Err));
    }
}

fn push(
    batch: &Bound<PyAny>,
    timeout: Option<f64>,
    recyclers: &[Arc<Recycler>],
    check: impl Fn(&[&dyn FeedSource]) -> anyhow::Result<()>,
    push: impl Fn(&[&dyn FeedSource], Wait) -> anyhow::Result<()> + Sync,
) -> Result<bool> {
    // Anything else would be taken apart by rows, as if they were fields.
    if !is_list(batch) {
        let found = batch.get_type().name()?;
        let message =
            format!("a batch is a list or tuple with an array for each field, found {found}");
        return Err(PyTypeError::new_err(message).into());
    }
    let field = |(index, value): (usize, PyResult<Bound<PyAny>>)| {
        Ok(Field { array: ArraySource::new(&value?)?, recycler: recyclers.get(index) })
    };
    let fields = batch.try_iter()?.enumerate().map(field).collect::<PyResult<Vec<_>>>()?;
    let sources = || fields.iter().map(|field| field as &dyn FeedSource).collect::<Vec<_>>();
    check(&sources()).map_err(raised::<PyValueError>)?;
    waiting(batch.py(), timeout, |wait| match push(&sources(), wait) {
        Err(error) if error.is::<Closed>() => Ok(false),
        outcome => outcome.map(|()| true),
    })
}

/// Does `work` without the GIL, with a wait that Ctrl-C and the timeout end.
fn waiting<T: Send>(
    py: Python,
    seconds: Option<f64>,
    work: impl FnOnce(Wait) -> anyhow::Result<T> + Send,
) -> Result<T> {
    let timeout = timeout_of(seconds)?;
    run_interruptibly(py, |cancel| work(Wait::until_cancelled(&cancel).with_timeout(timeout)))
        .map_err(|Error(error)| match error.is::<TimedOut>() {
            true => raised::<PyTimeoutError>(error).into(),
            false => Error(error),
        })
}

fn failure(error: &Bound<PyAny>) -> anyhow::Error {
    if error.is_instance_of::<PyBaseException>() {
        PyErr::from_value(error.clone()).into()
    } else {
        anyhow::Error::msg(error.to_string())
    }
}

struct Field<'a> {
    array: ArraySource,
    recycler: Option<&'a Arc<Recycler>>,
}

impl FeedSource for Field<'_> {
    fn dtype(&self) -> DType {
        self.array.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.array.shape
    }

    fn offsets(&self) -> &[Vec<usize>] {
        &self.array.offsets
    }

    fn copy_into(&self, target: &mut Tensor, device: Device) -> anyhow::Result<()> {
        if let Some(recycler) = self.recycler.filter(|_| target.capacity_bytes() == 0) {
            *target = recycler.take();
        }
        self.array.copy_into(target, device)
    }
}
