//! Reading a dataset batch by batch, in order or by a list of records.
//!
//! Threads share a cursor. Each holds its lock only to claim some records, and copies them after.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_process::sync::Mutex;
use doppio_proto::{BlobProto, TensorProto};
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

use super::FIELDS;
use super::tree::{Offsets, Tree};
use crate::data::positive_arg;
use crate::register_storable;
use crate::rows;
use crate::storage::Storable;

const BATCH: [(&str, &str); 2] = [
    ("batch_size", "The most records to read. Default: 1."),
    ("enforce_batch_size", "Skip the last records if they are fewer than that."),
];

register_operator! {
    /// A position in a dataset, which threads share and `Save` stores.
    CreateTreeCursor = create, inputs: 0, outputs: 1, gradient: none, args: FIELDS;
    /// Moves a cursor back to the first record.
    ResetCursor = |_| Ok(reset), inputs: 1, outputs: 0, gradient: none;
    /// A cursor's record, and its row in each nested list, as `int32`. Empty before the first read.
    GetCursorOffset = |_| Ok(offset), inputs: 1, outputs: 1, gradient: none;
    /// `cursor, fields... → fields...`: the next records. At the end the outputs have no rows.
    ReadNextBatch = read_next, inputs: 2.., outputs: 1.., gradient: none, args: BATCH;
    /// `cursor, fields... → offsets`: where each record starts and the last ends, for
    /// `ReadRandomBatch`. It also resets the cursor.
    ComputeOffset = |_| Ok(compute_offsets), inputs: 2.., outputs: 1, gradient: none;
    /// `cursor, indices, offsets, fields... → fields...`: the next of the records that `indices` lists.
    ReadRandomBatch = read_random, inputs: 4.., outputs: 1.., gradient: none, args: BATCH,
        args: [("loop_over", "Start again at the end.")];
}

pub(super) struct Cursor {
    pub(super) tree: Tree,
    /// Empty until the first read. `ReadRandomBatch` keeps only its position among the indices.
    offsets: Mutex<Offsets>,
}

impl Storable for Cursor {
    const TYPE_NAME: &'static str = "std::unique_ptr<TreeCursor>";

    fn to_proto(&self) -> Result<BlobProto> {
        let names = String::from_iter(self.tree.names().iter().map(|name| format!("{name} ")));
        let is_one_word = |name: &String| !name.is_empty() && !name.contains(char::is_whitespace);
        ensure!(self.tree.names().iter().all(is_one_word), "each field's name must be one word");
        let mut proto = BlobProto::from_content(names);
        let offsets = Vec::from_iter(self.offsets.lock().iter().map(|&offset| offset as i64));
        if !offsets.is_empty() {
            let offsets = Tensor::from_slice(&[offsets.len()], &offsets)?;
            proto.tensor = Some(TensorProto::from_tensor(&offsets)?);
        }
        Ok(proto)
    }

    fn from_proto(proto: &BlobProto, _: &Workspace) -> Result<Self> {
        let names = str::from_utf8(proto.content())?.split_whitespace();
        let tree = Tree::new(names.map(str::to_owned).collect())?;
        let mut offsets = Offsets::new();
        if let Some(stored) = &proto.tensor {
            for &offset in stored.to_tensor()?.data::<i64>()? {
                offsets.push(offset.try_into().context("a cursor's offset is negative")?);
            }
        }
        Ok(Self { tree, offsets: Mutex::new(offsets) })
    }
}

register_storable!(Cursor);

fn create(cx: &OpContext) -> Result<impl Operator + use<>> {
    let tree = Tree::of(cx)?;
    Ok(move |io: &mut Io| {
        io.output_blob(0).set(Cursor { tree: tree.clone(), offsets: Mutex::new(Offsets::new()) });
        Ok(())
    })
}

fn reset(io: &mut Io) -> Result<()> {
    io.input_value::<Cursor>(0)?.offsets.lock().clear();
    Ok(())
}

fn offset(io: &mut Io) -> Result<()> {
    let offsets = io.input_value::<Cursor>(0)?.offsets.lock().clone();
    for (slot, offset) in io.output(0).resized::<i32>(&[offsets.len()])?.iter_mut().zip(offsets) {
        *slot = offset.try_into().with_context(|| format!("offset {offset} overflows int32"))?;
    }
    Ok(())
}

fn read_next(cx: &OpContext) -> Result<impl Operator + use<>> {
    let batch_size = positive_arg(cx, "batch_size", Some(1))?;
    let whole_batches = cx.arg_or("enforce_batch_size", false)?;
    Ok(move |io: &mut Io| {
        let Cursor { tree, offsets } = io.input_value(0)?;
        let dataset = tree.inputs(io, 1)?;
        tree.check_count(io.output_count(), "an output")?;

        let mut offsets = offsets.lock();
        if offsets.is_empty() {
            *offsets = tree.start();
        }
        ensure!(offsets.len() == tree.domain_count(), "reset the cursor after reading at random");
        let end = dataset.advance(&offsets, batch_size)?;
        let mut start = std::mem::replace(&mut *offsets, end.clone());
        drop(offsets);

        if whole_batches && end[0] - start[0] < batch_size {
            start.clone_from(&end);
        }
        for (output, (field, domain)) in io.all_outputs().zip(dataset.fields()) {
            rows::gather(output, &field, Some(start[domain]..end[domain]))?;
        }
        Ok(())
    })
}

fn compute_offsets(io: &mut Io) -> Result<()> {
    let Cursor { tree, offsets } = io.input_value(0)?;
    let dataset = tree.inputs(io, 1)?;
    let domains = tree.domain_count();
    let table = io.output(0).resized::<i64>(&[dataset.len().saturating_add(1), domains])?;
    let mut next = tree.start();
    for row in table.chunks_exact_mut(domains) {
        row.iter_mut().zip(&next).for_each(|(slot, &offset)| *slot = offset as i64);
        next = dataset.advance(&next, 1)?;
    }
    *offsets.lock() = tree.start();
    Ok(())
}

fn read_random(cx: &OpContext) -> Result<impl Operator + use<>> {
    let batch_size = positive_arg(cx, "batch_size", Some(1))?;
    let whole_batches = cx.arg_or("enforce_batch_size", false)?;
    let loops = cx.arg_or("loop_over", false)?;
    let mut ranges = Vec::new();
    Ok(move |io: &mut Io| {
        let Cursor { tree, offsets } = io.input_value(0)?;
        let indices = io.input(1)?.data::<i64>()?;
        let table = io.input(2)?;
        let dataset = tree.inputs(io, 3)?;
        tree.check_count(io.output_count(), "an output")?;

        let mut offsets = offsets.lock();
        offsets.resize(1, 0);
        let mut rest = indices.get(offsets[0]..).unwrap_or_default();
        if whole_batches && rest.len() < batch_size {
            rest = &[];
        }
        if loops && rest.is_empty() {
            offsets[0] = 0;
            rest = indices;
        }
        offsets[0] = offsets[0].saturating_add(batch_size);
        drop(offsets);

        for (output, (field, domain)) in io.all_outputs().zip(dataset.fields()) {
            ranges.clear();
            for &record in rest.iter().take(batch_size) {
                ranges.push(look_up(table, record, domain, field)?);
            }
            rows::gather(output, &field, ranges.iter().cloned())?;
        }
        Ok(())
    })
}

/// The rows of `field` that belong to a record, according to the table of `ComputeOffset`.
fn look_up(table: Input, record: i64, domain: usize, field: Input) -> Result<Range<usize>> {
    let [boundaries, domains] = table.dims()?;
    let offsets = table.data::<i64>()?;
    let records = boundaries.saturating_sub(1);
    let record = usize::try_from(record)
        .ok()
        .filter(|&record| record < records)
        .with_context(|| format!("there is no record {record} among {records}"))?;
    if domain < domains
        && let Ok(start) = usize::try_from(offsets[record * domains + domain])
        && let Ok(end) = usize::try_from(offsets[(record + 1) * domains + domain])
        && start <= end
        && end <= field.shape()[0]
    {
        return Ok(start..end);
    }
    Err(table.mismatch(format_args!("the offsets of `{}`", field.name())))
}
