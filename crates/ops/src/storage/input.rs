//! The operators that read training data from a database.

use std::mem;

use anyhow::Result;
use doppio_blob::BlobHandle;
use doppio_net::__private::later_operators;
use doppio_net::gradient::none;
use doppio_net::{ControlOperator, Io, OpContext, Operator, RunContext, register_operator};
use doppio_storage::__private::Location;
use doppio_storage::DbReader;
use doppio_tensor::{DType, Device, Tensor};

use super::batcher::{Batcher, TensorBatcher};
use super::location;
use super::prefetch::Prefetcher;

fn create_db(cx: &OpContext) -> Result<impl Operator + use<>> {
    let name: String = cx.required_arg("db")?;
    let location = Location::as_given(&cx.arg_or("db_type", String::new())?)?;
    let shard = cx.arg_or("shard_id", 0)?;
    let shards = cx.arg_or("num_shards", 1)?;
    // Opening the database anew would give such a net its first batch in every run.
    let keeps_reader = has_input_in_its_net(cx);
    let mut kept: Option<DbReader> = None;
    Ok(move |io: &mut Io| {
        let reader = if let Some(reader) = kept.take() {
            reader
        } else {
            let (path, db_type) = location.resolve(&name, io.context().workspace())?;
            DbReader::open_shard(path, db_type, shard, shards)?
        };
        kept = keeps_reader.then(|| reader.clone());
        io.output_blob(0).set(reader);
        Ok(())
    })
}

/// Whether the net that makes a reader also takes batches from it.
fn has_input_in_its_net(cx: &OpContext) -> bool {
    later_operators(cx).iter().any(|op| {
        matches!(op.r#type(), "ImageInput" | "TensorProtosDBInput") && op.input == cx.def().output
    })
}

fn tensor_protos_input(cx: &OpContext) -> Result<DbInput> {
    let size = cx.arg_or("batch_size", 0)?;
    let fields = cx.outputs().len();
    let reader = cx.inputs()[0].clone();
    Ok(DbInput::new(cx, reader, move |reader| Box::new(TensorBatcher::new(reader, size, fields))))
}

/// An operator that gives the next batch of a reader's records in each run.
pub(super) struct DbInput {
    reader: BlobHandle,
    outputs: Vec<BlobHandle>,
    device: Device,
    new_batcher: Box<dyn FnMut(DbReader) -> Box<dyn Batcher> + Send>,
    /// The reader that the input last held, and what reads ahead from it.
    running: Option<(DbReader, Prefetcher)>,
}

impl DbInput {
    pub(super) fn new(
        cx: &OpContext,
        reader: BlobHandle,
        new_batcher: impl FnMut(DbReader) -> Box<dyn Batcher> + Send + 'static,
    ) -> Self {
        Self {
            reader,
            outputs: cx.outputs().to_vec(),
            device: cx.device(),
            new_batcher: Box::new(new_batcher),
            running: None,
        }
    }
}

impl ControlOperator for DbInput {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let reader = self.reader.read().get::<DbReader>()?.clone();
        let (_, prefetcher) = match &mut self.running {
            Some(running) if running.0 == reader => running,
            other => {
                let batcher = (self.new_batcher)(reader.clone());
                other.insert((reader, Prefetcher::start(batcher)?))
            }
        };
        prefetcher.next_batch(cx, |batch| {
            let mut pairs = batch.iter_mut().zip(&self.outputs);
            pairs.try_for_each(|(tensor, output)| deliver(tensor, output, self.device))
        })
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
    /// Opens a database, and gives a reader for `TensorProtosDBInput` or `Load`. Each run starts
    /// at the first record, unless this operator's own net takes batches from the reader.
    CreateDB = create_db, inputs: 0, outputs: 1, gradient: none,
        args: [
            ("db", "The database's path. It does not start from the workspace's root folder."),
            location::ARGS[0],
            ("num_shards", "Read only one record in this many. Default: 1."),
            ("shard_id", "The index of the first record to read, below `num_shards`. Default: 0."),
        ];
    /// Reads `TensorProtos` records from a reader, and gives one output for each tensor in them.
    /// After the last record it starts again. A thread reads the next batch meanwhile.
    TensorProtosDBInput = tensor_protos_input, inputs: 1, outputs: 1.., gradient: none,
        args: [("batch_size", "Records to stack along a new first axis. Default: 0, one record as it is.")];
}
