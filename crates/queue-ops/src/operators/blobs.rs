//! The operators of [`BlobsQueue`].

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::gradient::none;
use doppio_net::{ControlOperator, Io, OpContext, Operator, RunContext, Wait, register_operator};
use rand::SeedableRng;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;

use super::concatenate::concatenate;
use super::{Fields, QueueInput, dimensions, readable_queue};
use crate::BlobsQueue;
use crate::channel::{Call, popping, pushing};

register_operator! {
    /// A bounded queue of records, each a fixed number of blobs of any type.
    CreateBlobsQueue = create, inputs: 0, outputs: 1, gradient: none, args: [
        ("capacity", "How many records it holds. Default: 1."),
        ("num_blobs", "How many blobs a record has. Default: 1."),
        ("field_names", "A name for each of those blobs. Only their number is checked."),
        ("enforce_unique_name", "Fail if the output already holds a queue."),
    ];
    /// `queue, fields... → fields...`: waits for room, and swaps the fields with an old record's.
    ///
    /// It fails if the queue is closed and full.
    EnqueueBlobs = |cx| Enqueue::new(cx, false), inputs: 2.., outputs: 1..,
        must_be_in_place: |input, output| input == output + 1, gradient: none;
    /// `queue, fields... → fields..., stop`: like `EnqueueBlobs`, but sets `stop` where that fails.
    SafeEnqueueBlobs = |cx| Enqueue::new(cx, true), inputs: 2.., outputs: 2..,
        must_be_in_place: |input, output| input == output + 1, gradient: none;
    /// `queue → fields...`: waits for a record, and swaps it with the outputs.
    ///
    /// It fails if the queue is closed and empty.
    DequeueBlobs = Dequeue::plain, inputs: 1, outputs: 1.., gradient: none,
        args: [("timeout_secs", "How long to wait before failing. Default: for ever.")];
    /// `queue → fields..., stop`: like `DequeueBlobs`, but sets `stop` at the end of the data.
    SafeDequeueBlobs = Dequeue::safe, inputs: 1, outputs: 2.., gradient: none,
        args: [("num_records", "How many records to join along axis 0; at the end, fewer. Default: 1.")];
    /// `queues... → fields..., stop`: like `SafeDequeueBlobs`, from one queue drawn at random.
    WeightedSampleDequeueBlobs = Sample::new, inputs: 1.., outputs: 2.., gradient: none, args: [
        ("weights", "How likely each queue is. Default: all alike."),
        ("table_idx_blob", "A field to overwrite with the queue's position, as `int32[1]`."),
    ];
    /// Closes a queue, and wakes all who wait on it. Its records can still be dequeued.
    CloseBlobsQueue = |_| Ok(close), inputs: 1, outputs: 0, gradient: none;
}

fn create(cx: &OpContext) -> Result<impl Operator + use<>> {
    let (capacity, fields) = dimensions(cx)?;
    let unique = cx.arg_or("enforce_unique_name", false)?;
    let names = cx.arg_or("field_names", Vec::<Vec<u8>>::new())?.len();
    ensure!(names == 0 || names == fields, "expected {fields} `field_names`, found {names}");
    Ok(move |io: &mut Io| {
        let name = io.output_name(0);
        let blob = io.output_blob(0);
        ensure!(!unique || readable_queue(blob).is_err(), "a queue called `{name}` already exists");
        blob.set(BlobsQueue::new(name, capacity, fields)?);
        Ok(())
    })
}

fn close(io: &mut Io) -> Result<()> {
    readable_queue(io.input_blob(0)?)?.close();
    Ok(())
}

/// A record's fields, and the output after them that says "stop", if the operator is a safe one.
struct Outputs {
    fields: Fields,
    stop: Option<BlobHandle>,
}

impl Outputs {
    fn new(cx: &OpContext, safe: bool) -> Self {
        let count = cx.outputs().len() - usize::from(safe);
        Self { fields: Fields::new(cx, count), stop: cx.outputs().get(count).cloned() }
    }

    #[inline]
    fn conclude(&self, call: Call, moved: bool) -> Result<()> {
        match &self.stop {
            Some(stop) => stop.write().tensor_mut().assign(&[], &[!moved]),
            None => call.require(moved),
        }
    }

    #[inline]
    fn dequeue(
        &self,
        input: &mut QueueInput<BlobsQueue>,
        records: usize,
        wait: Wait,
    ) -> Result<()> {
        let (queue, reason) = input.get()?;
        let channel = queue.channel();
        let fields = &self.fields;
        channel.check_fields(fields.len())?;
        let call = channel.call(wait, reason);
        let moved = if records == 1 {
            channel.pop(call, || {
                fields.with_locks(|locked| channel.try_pop(call, |slot| locked.swap_with(slot)))
            })?
        } else {
            0 < channel.pop_many(call, records, |records| {
                fields.fill(|field, target| concatenate(records, field, target))
            })?
        };
        self.conclude(call, moved)
    }
}

struct Enqueue {
    queue: QueueInput<BlobsQueue>,
    outputs: Outputs,
}

impl Enqueue {
    fn new(cx: &OpContext, safe: bool) -> Result<Self> {
        let expected = cx.inputs().len() - usize::from(!safe);
        let found = cx.outputs().len();
        ensure!(expected == found, "expected {expected} outputs, found {found}");
        let queue = QueueInput::new(cx, 0, pushing, readable_queue);
        Ok(Self { queue, outputs: Outputs::new(cx, safe) })
    }
}

impl ControlOperator for Enqueue {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let (queue, reason) = self.queue.get()?;
        let channel = queue.channel();
        let fields = &self.outputs.fields;
        channel.check_fields(fields.len())?;
        let call = channel.call(cx.wait(), reason);
        let moved = channel.push(call, || {
            fields.with_locks(|locked| channel.try_push(call, |slot| locked.swap_with(slot)))
        })?;
        self.outputs.conclude(call, moved)
    }
}

struct Dequeue {
    queue: QueueInput<BlobsQueue>,
    outputs: Outputs,
    records: usize,
    timeout: Option<Duration>,
}

impl Dequeue {
    fn new(cx: &OpContext, safe: bool) -> Self {
        let queue = QueueInput::new(cx, 0, popping, readable_queue);
        Self { queue, outputs: Outputs::new(cx, safe), records: 1, timeout: None }
    }

    fn plain(cx: &OpContext) -> Result<Self> {
        let seconds = cx.arg_or("timeout_secs", 0.0f32)?;
        let timeout = (seconds > 0.0).then(|| Duration::from_millis((seconds * 1e3) as u64));
        Ok(Self { timeout, ..Self::new(cx, false) })
    }

    fn safe(cx: &OpContext) -> Result<Self> {
        let records = cx.arg_or("num_records", 1)?;
        ensure!(records > 0, "argument `num_records`: expected at least 1, found 0");
        Ok(Self { records, ..Self::new(cx, true) })
    }
}

impl ControlOperator for Dequeue {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        self.outputs.dequeue(&mut self.queue, self.records, cx.wait().with_timeout(self.timeout))
    }
}

struct Sample {
    queues: Vec<QueueInput<BlobsQueue>>,
    outputs: Outputs,
    weights: WeightedIndex<f64>,
    random: SmallRng,
    index_output: Option<BlobHandle>,
}

impl Sample {
    fn new(cx: &OpContext) -> Result<Self> {
        let count = cx.inputs().len();
        let outputs = Outputs::new(cx, true);
        let weights = cx.arg::<Vec<f64>>("weights")?.filter(|weights| !weights.is_empty());
        let weights = weights.unwrap_or_else(|| vec![1.0; count]);
        ensure!(weights.len() == count, "expected {count} `weights`, found {}", weights.len());
        let finite = weights.iter().all(|weight| weight.is_finite());
        let index = usize::try_from(cx.arg_or("table_idx_blob", -1i64)?).ok();
        let fields = outputs.fields.len();
        ensure!(index < Some(fields), "`table_idx_blob` must be one of the {fields} fields");
        Ok(Self {
            queues: (0..count)
                .map(|input| QueueInput::new(cx, input, popping, readable_queue))
                .collect(),
            outputs,
            weights: finite.then(|| WeightedIndex::new(&weights).ok()).flatten().with_context(
                || format!("`weights` must be non-negative with a positive sum, found {weights:?}"),
            )?,
            random: SmallRng::seed_from_u64(cx.random_seed().map_or_else(rand::random, u64::from)),
            index_output: index.map(|index| cx.outputs()[index].clone()),
        })
    }
}

impl ControlOperator for Sample {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let chosen = self.weights.sample(&mut self.random);
        self.outputs.dequeue(&mut self.queues[chosen], 1, cx.wait())?;
        let Some(output) = &self.index_output else { return Ok(()) };
        output.write().tensor_mut().assign(&[1], &[i32::try_from(chosen)?])
    }
}
