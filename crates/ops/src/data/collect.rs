//! Keeping a bounded sample of a stream: its last rows, or a uniform choice.
//!
//! The uniform choice is reservoir sampling, Vitter's Algorithm R.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::Tensor;
use rand::RngExt;
use rand::rngs::SmallRng;

use super::map::Map;
use super::positive_arg;
use crate::control::Mutex;
use crate::fill::generator;
use crate::rows;

const CAPACITY: [(&str, &str); 1] = [("num_to_collect", "How many to keep.")];

register_operator! {
    /// `window, next, data[, mutex, seen] → window, next[, seen]`: keeps the last rows of all the
    /// `data` so far, as a ring whose oldest row is `next`. The window starts with no rows.
    LastNWindowCollector = last_rows, inputs: 3..=5, outputs: 2..=3, gradient: none, args: CAPACITY,
        must_be_in_place: |input, output| matches!((input, output), (0, 0) | (1, 1) | (4, 2)),
        resizes_in_place: true;
    /// `sample, seen, data, mutex[, ids, positions, kept ids] → sample, seen[, positions, kept ids]`:
    /// keeps a uniform sample of the rows of all the `data` so far, with at most one for each id.
    /// `positions` is a map from `int64` to `int32`.
    ReservoirSampling = sample_rows, inputs: 4..=7, outputs: 2..=4, gradient: none, args: CAPACITY,
        must_be_in_place: |input, output| matches!((input, output), (0, 0) | (1, 1) | (5, 2) | (6, 3)),
        resizes_in_place: true;
    /// An empty list of tensors, for `CollectTensor`.
    CreateTensorVector = |_| Ok(create_list), inputs: 0, outputs: 1, gradient: none;
    /// `lists..., tensors... → lists...`: keeps a uniform sample of the runs so far in each list,
    /// and the same runs in all.
    CollectTensor = sample_runs, inputs: 2.., outputs: 1.., gradient: none, args: CAPACITY,
        must_be_in_place: |input, output| input == output;
    /// The number of tensors in a list, as an `int32` scalar.
    TensorVectorSize = |_| Ok(list_size), inputs: 1, outputs: 1, gradient: none;
    /// The tensors of a list, joined along the first axis.
    ConcatTensorVector = |_| Ok(join_list), inputs: 1, outputs: 1, gradient: none;
}

/// A capacity that the `int32` positions can count.
fn capacity(cx: &OpContext) -> Result<usize> {
    let capacity = positive_arg(cx, "num_to_collect", None)?;
    ensure!(i32::try_from(capacity).is_ok(), "argument `num_to_collect` overflows int32");
    Ok(capacity)
}

/// The rows that the first output has kept so far, which those of `data` must be like.
fn kept_rows(io: &mut Io, data: Input, capacity: usize) -> Result<usize> {
    let kept = io.output(0);
    rows::check_alike(kept, &data).map_err(|error| data.error(error))?;
    let count = kept.shape()[0];
    ensure!(count <= capacity, "{count} rows are kept, but `num_to_collect` is {capacity}");
    Ok(count)
}

/// The count in an output, or 0 for a collection that starts afresh.
fn rows_seen(io: &mut Io, output: usize, kept: usize) -> Result<usize> {
    let name = io.output_name(output);
    let seen = io.output(output).item::<i64>().with_context(|| format!("`{name}`"))?;
    if kept == 0 { Ok(0) } else { seen.try_into().with_context(|| format!("`{name}` is negative")) }
}

fn set_rows_seen(io: &mut Io, output: usize, seen: usize) -> Result<()> {
    io.output(output).data_mut()?[0] = i64::try_from(seen).unwrap_or(i64::MAX);
    Ok(())
}

fn last_rows(cx: &OpContext) -> Result<impl Operator + use<>> {
    let capacity = capacity(cx)?;
    Ok(move |io: &mut Io| {
        let data = io.input(2)?;
        let kept = kept_rows(io, data, capacity)?;
        let count = data.shape()[0];
        let mut next = 0;
        if kept > 0 && count <= capacity {
            let stored = io.peek(1)?.item::<i32>()?;
            next = usize::try_from(stored)
                .ok()
                .filter(|&next| if kept < capacity { next == kept } else { next < kept })
                .with_context(|| {
                    format!("row {stored} cannot be the next in a window of {kept}")
                })?;
        }
        if io.output_count() > 2 {
            let seen = rows_seen(io, 2, kept)?;
            set_rows_seen(io, 2, seen.saturating_add(count))?;
        }

        let taken = count.min(capacity);
        let first = count - taken;
        let wrap = first + taken.min(capacity - next);
        let window = io.output(0);
        rows::grow(window, taken.min(capacity - kept), &data)?;
        rows::copy(window, next, &data, first..wrap)?;
        rows::copy(window, 0, &data, wrap..count)?;
        io.output(1).assign(&[], &[((next + taken) % capacity) as i32])
    })
}

/// Where a sample puts the item that comes after `seen` others, if it keeps it.
fn slot(rng: &mut SmallRng, seen: usize, capacity: usize) -> Option<usize> {
    let position = if seen < capacity { seen } else { rng.random_range(0..=seen) };
    (position < capacity).then_some(position)
}

fn sample_rows(cx: &OpContext) -> Result<impl Operator + use<>> {
    let capacity = capacity(cx)?;
    let counts = (cx.inputs().len(), cx.outputs().len());
    ensure!(matches!(counts, (4, 2) | (7, 4)), "expected 4 inputs and 2 outputs, or 7 and 4");
    let has_ids = cx.inputs().len() == 7;
    let mut rng = generator(cx);
    Ok(move |io: &mut Io| {
        let data = io.input(2)?;
        io.input_value::<Mutex>(3)?;
        let kept = kept_rows(io, data, capacity)?;
        let mut seen = rows_seen(io, 1, kept)?;
        ensure!(kept == seen.min(capacity), "a sample of {seen} rows cannot have {kept}");
        // Rows without elements take no memory, so their number is not bounded by any.
        let count = data.shape()[0];
        ensure!(count == 0 || !data.is_empty(), "`{}`: its rows have no elements", data.name());

        let candidates =
            if has_ids { rows_with_new_ids(io, count, kept)? } else { Vec::from_iter(0..count) };
        let added = candidates.len().min(capacity - kept);
        rows::grow(io.output(0), added, &data)?;
        for row in candidates {
            if let Some(position) = slot(&mut rng, seen, capacity) {
                rows::copy(io.output(0), position, &data, row..row + 1)?;
                if has_ids {
                    note_id(io, row, position)?;
                }
            }
            seen += 1;
        }
        set_rows_seen(io, 1, seen)
    })
}

fn positions<'a>(io: &'a mut Io) -> Result<&'a mut Map<i64, i32>> {
    let name = io.output_name(2);
    let map = io.output_blob(2).downcast_mut();
    map.with_context(|| format!("`{name}`: expected a map from int64 to int32"))
}

/// The first row of each id that the sample does not hold.
fn rows_with_new_ids(io: &mut Io, count: usize, kept: usize) -> Result<Vec<usize>> {
    let ids = io.input(4)?;
    ids.expect_shape(&[count])?;
    let ids = ids.data::<i64>()?;
    if kept == 0 {
        positions(io)?.0.clear();
        io.output(3).assign::<i64>(&[0], &[])?;
    }
    let kept_ids = io.peek(6)?;
    kept_ids.expect_shape(&[kept])?;
    kept_ids.data::<i64>()?;
    let held = &positions(io)?.0;
    let mut met = HashSet::new();
    Ok((0..count).filter(|&row| !held.contains_key(&ids[row]) && met.insert(ids[row])).collect())
}

fn note_id(io: &mut Io, row: usize, position: usize) -> Result<()> {
    let id = io.input(4)?.data::<i64>()?[row];
    let kept_ids = io.output(3);
    if let Some(slot) = kept_ids.data_mut::<i64>()?.get_mut(position) {
        let replaced = std::mem::replace(slot, id);
        positions(io)?.0.remove(&replaced);
    } else {
        kept_ids.append(&Tensor::from_slice(&[1], &[id])?)?;
    }
    positions(io)?.0.insert(id, position as i32);
    Ok(())
}

#[derive(Default)]
struct TensorList {
    tensors: Vec<Tensor>,
    /// How many it was offered.
    seen: usize,
}

fn create_list(io: &mut Io) -> Result<()> {
    io.output_blob(0).set(TensorList::default());
    Ok(())
}

fn list<'a>(io: &'a mut Io, output: usize) -> Result<&'a mut TensorList> {
    let name = io.output_name(output);
    let list = io.output_blob(output).downcast_mut();
    list.with_context(|| format!("`{name}`: expected what `CreateTensorVector` makes"))
}

fn sample_runs(cx: &OpContext) -> Result<impl Operator + use<>> {
    let capacity = capacity(cx)?;
    let lists = cx.outputs().len();
    let found = cx.inputs().len();
    ensure!(found == 2 * lists, "expected {} inputs, found {found}", 2 * lists);
    let mut rng = generator(cx);
    Ok(move |io: &mut Io| {
        let position = slot(&mut rng, list(io, 0)?.seen, capacity);
        for index in 0..lists {
            let offered = io.input(lists + index)?;
            let list = list(io, index)?;
            match position.map(|position| list.tensors.get_mut(position)) {
                Some(Some(replaced)) => replaced.copy_from(&offered)?,
                Some(None) => list.tensors.push(offered.to_device(offered.device())?),
                None => {}
            }
            list.seen += 1;
        }
        Ok(())
    })
}

fn list_size(io: &mut Io) -> Result<()> {
    let size = io.input_value::<TensorList>(0)?.tensors.len();
    io.output(0).assign(&[], &[size as i32])
}

fn join_list(io: &mut Io) -> Result<()> {
    let tensors = &io.input_value::<TensorList>(0)?.tensors;
    ensure!(!tensors.is_empty(), "`{}` holds no tensors", io.input_name(0));
    let joined = io.output(0);
    joined.assign::<f32>(&[0], &[])?;
    tensors.iter().try_for_each(|tensor| rows::append(joined, tensor))
}
