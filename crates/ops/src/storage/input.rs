//! Batches of training data from a database, read one batch ahead.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{iter, mem};

use anyhow::{Context, Result, bail, ensure};
use doppio_blob::BlobHandle;
use doppio_net::{
    CancelToken, ControlOperator, Io, OpContext, Operator, RunContext, register_operator,
};
use doppio_proto::{Definition, TensorProto, TensorProtos};
use doppio_tensor::{DType, Device, Tensor};

use super::location::{self, Location};
use super::{DbReader, Record};

fn create_db(cx: &OpContext) -> Result<impl Operator + use<>> {
    let name: String = cx.required_arg("db")?;
    let location = Location::as_given(&cx.arg_or("db_type", String::new())?)?;
    let (shard, shards) = (cx.arg_or("shard_id", 0)?, cx.arg_or("num_shards", 1)?);
    Ok(move |io: &mut Io| {
        let (path, db_type) = location.resolve(&name, io.context().workspace())?;
        io.output_blob(0).set(DbReader::open_shard(path, db_type, shard, shards)?);
        Ok(())
    })
}

/// One tensor for each field of the records.
type Batch = Vec<Tensor>;

/// Fills batches. With a size of zero, each is one record with no batch axis.
struct Batcher {
    reader: DbReader,
    size: usize,
    record: Record,
    stop: CancelToken,
}

impl Batcher {
    fn fill(&mut self, batch: &mut [Tensor]) -> Result<()> {
        for row in 0..self.size.max(1) {
            self.stop.check()?;
            self.reader.read(&mut self.record)?;
            self.copy_record(row, batch)
                .with_context(|| format!("record `{}`", self.record.key.escape_ascii()))?;
        }
        Ok(())
    }

    fn copy_record(&self, row: usize, batch: &mut [Tensor]) -> Result<()> {
        let fields = TensorProtos::from_binary(&self.record.value)?.protos;
        let (expected, found) = (batch.len(), fields.len());
        ensure!(expected == found, "expected {expected} tensors, one an output, found {found}");
        for (index, (field, tensor)) in fields.iter().zip(batch).enumerate() {
            self.copy_field(field, row, tensor).with_context(|| format!("tensor {index}"))?;
        }
        Ok(())
    }

    fn copy_field(&self, field: &TensorProto, row: usize, tensor: &mut Tensor) -> Result<()> {
        let (dtype, mut shape, elements) = (field.dtype()?, field.shape()?, field.element_range()?);
        let count: usize = shape.iter().product();
        ensure!(elements.len() == count, "it holds only elements {elements:?} of {shape:?}");
        if self.size > 0 {
            shape.insert(0, self.size);
        }
        if row == 0 {
            tensor.resize_on(Device::Cpu, dtype, &shape)?;
        }
        ensure!(
            (tensor.dtype(), tensor.shape()) == (dtype, &shape),
            "expected {}{:?} like the rest of the batch, found {dtype}{:?}",
            tensor.dtype(),
            &tensor.shape()[1..],
            field.dims
        );
        field.copy_to(tensor, row * count)
    }
}

/// A thread that fills each batch that it is handed, and hands it back.
struct Prefetcher {
    reader: DbReader,
    empty: SyncSender<Option<Batch>>,
    filled: Receiver<(Batch, Result<()>)>,
    stop: CancelToken,
    thread: Option<JoinHandle<()>>,
}

impl Prefetcher {
    fn start(reader: DbReader, size: usize, fields: usize) -> Result<Self> {
        // One batch goes round, so neither side ever waits to send.
        let (empty, to_fill) = sync_channel::<Option<Batch>>(2);
        let (done, filled) = sync_channel(1);
        let stop = CancelToken::new();
        let mut batcher =
            Batcher { reader: reader.clone(), size, record: Record::default(), stop: stop.clone() };
        empty.send(Some(iter::repeat_with(Tensor::default).take(fields).collect()))?;
        let thread = thread::Builder::new().name("doppio-prefetch".into()).spawn(move || {
            while let Ok(Some(mut batch)) = to_fill.recv() {
                let outcome = batcher.fill(&mut batch);
                _ = done.send((batch, outcome));
            }
        })?;
        Ok(Self { reader, empty, filled, stop, thread: Some(thread) })
    }

    fn wait(&self, cx: &RunContext) -> Result<(Batch, Result<()>)> {
        if let Ok(filled) = self.filled.try_recv() {
            return Ok(filled);
        }
        let start = Instant::now();
        loop {
            match self.filled.recv_timeout(Duration::from_millis(10)) {
                Ok(filled) => {
                    let span = start..Instant::now();
                    cx.observers().for_each(|o| o.waited("read the database", span.clone()));
                    return Ok(filled);
                }
                Err(RecvTimeoutError::Timeout) => cx.cancel_token().check()?,
                Err(RecvTimeoutError::Disconnected) => bail!("the prefetching thread has died"),
            }
        }
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        self.stop.cancel();
        _ = self.empty.send(None);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct DbInput {
    reader: BlobHandle,
    outputs: Vec<BlobHandle>,
    batch_size: usize,
    device: Device,
    prefetcher: Option<Prefetcher>,
}

impl DbInput {
    fn new(cx: &OpContext) -> Result<Self> {
        Ok(Self {
            reader: cx.inputs()[0].clone(),
            outputs: cx.outputs().to_vec(),
            batch_size: cx.arg_or("batch_size", 0)?,
            device: cx.device(),
            prefetcher: None,
        })
    }
}

impl ControlOperator for DbInput {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let reader = self.reader.read().get::<DbReader>()?.clone();
        let prefetcher = match &mut self.prefetcher {
            Some(running) if running.reader == reader => running,
            other => other.insert(Prefetcher::start(reader, self.batch_size, self.outputs.len())?),
        };
        let (mut batch, outcome) = prefetcher.wait(cx)?;
        let delivered = outcome.and_then(|()| {
            let mut pairs = batch.iter_mut().zip(&self.outputs);
            pairs.try_for_each(|(tensor, output)| deliver(tensor, output, self.device))
        });
        prefetcher.empty.send(Some(batch))?;
        delivered
    }
}

fn deliver(tensor: &mut Tensor, output: &BlobHandle, device: Device) -> Result<()> {
    let mut output = output.write();
    if device.is_host() || tensor.dtype() == DType::String {
        mem::swap(output.tensor_mut(), tensor);
        return Ok(());
    }
    output.tensor_mut().copy_on(device, tensor)
}

register_operator! {
    /// Opens a database, and gives a reader for `TensorProtosDBInput` or `Load`.
    CreateDB = create_db, inputs: 0, outputs: 1,
        args: [
            ("db", "The database's path. It does not start from the workspace's root folder."),
            location::ARGS[0],
            ("num_shards", "Read only one record in this many. Default: 1."),
            ("shard_id", "The index of the first record to read, below `num_shards`. Default: 0."),
        ];
    /// Reads `TensorProtos` records from a reader, and gives one output for each tensor in them.
    /// After the last record it starts again. A thread reads the next batch meanwhile.
    TensorProtosDBInput = DbInput::new, inputs: 1, outputs: 1..,
        args: [("batch_size", "Records to stack along a new first axis. Default: 0, one record as it is.")];
}
