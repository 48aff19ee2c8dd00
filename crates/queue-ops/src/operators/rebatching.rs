//! The operators of [`RebatchingQueue`].

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::gradient::none;
use doppio_net::{ControlOperator, Io, OpContext, Operator, RunContext, register_operator};

use super::{Fields, QueueInput, dimensions};
use crate::RebatchingQueue;
use crate::channel::{popping, pushing};
use crate::rebatching::stack;

register_operator! {
    /// A bounded queue of rows, which can leave in batches of another size than they came in.
    CreateRebatchingQueue = create, inputs: 0, outputs: 1, gradient: none, args: [
        ("capacity", "How many rows it holds. Default: 1."),
        ("num_blobs", "How many tensors a row has. Default: 1."),
    ];
    /// `queue, fields... →`: waits for room, and copies a row in. It fails if the queue is closed.
    EnqueueRebatchingQueue = Enqueue::new, inputs: 2.., outputs: 0, gradient: none,
        args: [("enqueue_batch", "Treat each index of axis 0 as a row.")];
    /// `queue → fields...`: waits for rows, and stacks them along a new first axis.
    ///
    /// Once the queue is closed it gives what is left, and then fails.
    DequeueRebatchingQueue = Dequeue::new, inputs: 1, outputs: 1.., gradient: none,
        args: [("num_elements", "How many rows. Default: 1.")];
    /// Closes a rebatching queue, and wakes all who wait on it.
    CloseRebatchingQueue = |_| Ok(close), inputs: 1, outputs: 0, gradient: none;
}

fn create(cx: &OpContext) -> Result<impl Operator + use<>> {
    let (capacity, fields) = dimensions(cx)?;
    Ok(move |io: &mut Io| {
        let queue = RebatchingQueue::new(io.output_name(0), capacity, fields)?;
        io.output_blob(0).set(queue);
        Ok(())
    })
}

fn close(io: &mut Io) -> Result<()> {
    io.input_value(0).map(RebatchingQueue::close)
}

fn queue_input(cx: &OpContext, reason: fn(&str) -> String) -> QueueInput<RebatchingQueue> {
    QueueInput::new(cx, 0, reason, |blob| blob.get().cloned())
}

struct Enqueue {
    queue: QueueInput<RebatchingQueue>,
    fields: Vec<(String, BlobHandle)>,
    split: bool,
}

impl Enqueue {
    fn new(cx: &OpContext) -> Result<Self> {
        let fields =
            cx.def().input.iter().cloned().zip(cx.inputs().iter().cloned()).skip(1).collect();
        Ok(Self {
            queue: queue_input(cx, pushing),
            fields,
            split: cx.arg_or("enqueue_batch", false)?,
        })
    }
}

impl ControlOperator for Enqueue {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let (queue, reason) = self.queue.get()?;
        let call = queue.channel().call(cx.wait(), reason);
        queue.push(call, self.fields.len(), self.split, |field, visit| {
            // A long batch may never have to wait.
            cx.cancel_token().check()?;
            let (name, blob) = &self.fields[field];
            blob.read().tensor().and_then(visit).with_context(|| format!("`{name}`"))
        })
    }
}

struct Dequeue {
    queue: QueueInput<RebatchingQueue>,
    fields: Fields,
    rows: usize,
}

impl Dequeue {
    fn new(cx: &OpContext) -> Result<Self> {
        let rows = cx.arg_or("num_elements", 1)?;
        ensure!(rows > 0, "argument `num_elements`: expected at least 1, found 0");
        Ok(Self {
            queue: queue_input(cx, popping),
            fields: Fields::new(cx, cx.outputs().len()),
            rows,
        })
    }
}

impl ControlOperator for Dequeue {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let (queue, reason) = self.queue.get()?;
        let channel = queue.channel();
        channel.check_fields(self.fields.len())?;
        let call = channel.call(cx.wait(), reason);
        let rows = channel.pop_many(call, self.rows, |records| {
            self.fields.fill(|field, target| stack(records, field, target))
        })?;
        call.require(rows > 0)
    }
}
