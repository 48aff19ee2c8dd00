//! The callers' side: admitting requests to the queue.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};
use doppio_predictor::{InvalidInput, Port, Predictor, Size, ValueType, Wait};
use doppio_process::PerProcess;
use doppio_queue_ops::{Blob, BlobsQueue};
use doppio_tensor::Tensor;

use crate::dispatcher::Dispatcher;
use crate::request::{Places, Request, rows_of};
use crate::{BatchOptions, Reply};

/// The cause of an error that reports a request for which a [`Batcher`] had no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the queue of requests is full")]
#[non_exhaustive]
pub struct QueueFull;

/// Runs requests in batches, on a thread of its own. Any number of threads may submit them.
///
/// The first axis of every input and output must count rows that do not affect each other.
/// Requests share a batch if their inputs agree in type and in all other axes; nothing is padded.
///
/// Once it is dropped, its thread answers the requests that are left, and ends.
#[derive(Debug)]
pub struct Batcher {
    predictor: Arc<Predictor>,
    options: BatchOptions,
    /// The child of a fork starts a thread of its own.
    entrance: PerProcess<Entrance>,
}

#[derive(Debug)]
struct Entrance {
    queue: BlobsQueue,
    places: Arc<Places>,
}

impl Drop for Entrance {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl Batcher {
    /// Starts to serve `predictor`, which others may go on calling directly.
    ///
    /// # Errors
    /// If an option is zero, or the model declares that an input or output has no first axis that
    /// may vary.
    pub fn new(predictor: Arc<Predictor>, options: BatchOptions) -> Result<Self> {
        ensure!(options.max_rows > 0, "a batch needs room for at least one row");
        let required = &predictor.input_ports()[..predictor.inputs().len()];
        for Port { name, value_type, .. } in required.iter().chain(predictor.output_ports()) {
            ensure!(
                may_have_rows(value_type),
                "cannot batch along the first axis of `{name}`, which is {value_type}"
            );
        }
        let batcher = Self { predictor, options, entrance: PerProcess::new() };
        batcher.entrance()?;
        Ok(batcher)
    }

    /// Queues a request, whose inputs are in the order of [`Predictor::run`]. It never waits.
    ///
    /// # Errors
    /// With the cause [`QueueFull`], or [`InvalidInput`] if the inputs are too few or too many, or
    /// differ in their rows. Any other error comes with the reply.
    pub fn submit(&self, inputs: Vec<Tensor>) -> Result<Reply> {
        let names = self.predictor.positional_inputs(inputs.len())?;
        let rows = rows_of(names.zip(&inputs)).map_err(InvalidInput::because)?;
        let Entrance { queue, places } = self.entrance()?;
        let (request, reply) = Request::new(inputs, rows, places.take().ok_or(QueueFull)?);
        // The queue has room for all who have a place.
        queue.push(&mut [Blob::new(Some(request))], Wait::forever())?;
        Ok(reply)
    }

    fn entrance(&self) -> Result<&Entrance> {
        if let Some(entrance) = self.entrance.get() {
            return Ok(entrance);
        }
        let queue = BlobsQueue::new("requests", self.options.capacity, 1)?;
        let dispatcher =
            Dispatcher::new(Arc::clone(&self.predictor), self.options.clone(), queue.clone());
        let thread = thread::Builder::new().name("doppio-batcher".into());
        thread.spawn(|| dispatcher.run()).context("cannot start the batcher's thread")?;
        let entrance = Entrance { queue, places: Places::new(self.options.capacity) };
        Ok(self.entrance.get_or_init(|| entrance))
    }
}

fn may_have_rows(value_type: &ValueType) -> bool {
    match value_type {
        ValueType::Unknown | ValueType::Tensor(_, None) => true,
        ValueType::Tensor(_, Some(sizes)) => !matches!(sizes.first(), None | Some(Size::Fixed(_))),
        _ => false,
    }
}
