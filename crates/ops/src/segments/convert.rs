//! Between lengths and the other ways to describe segments.

use std::iter::repeat_n;

use anyhow::{Result, anyhow, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};

use super::count::tally;
use crate::lengths::{Lengths, narrow, write_counts};
use crate::rows::{self, positions};

register_operator! {
    /// `lengths → ids`: repeats each position as many times as its length says, as `int32`.
    LengthsToSegmentIds = |_| Ok(to_ids), pure: true;
    /// `lengths → ranges`: the start and the length of each segment.
    LengthsToRanges = |_| Ok(to_ranges), pure: true, gradient: none;
    /// `lengths → offsets`: the start of each segment.
    LengthsToOffsets = to_offsets, pure: true, gradient: none,
        args: [("include_last_offset", "Adds the end of the last. Default: no.")];
    /// `lengths → shape`: the number of segments and their length, which must be the same for all.
    LengthsToShape = |_| Ok(to_shape), pure: true, gradient: none;
    /// `lengths → weights`: for each row, `1 / length^power` of its segment.
    LengthsToWeights = to_weights, pure: true, gradient: none,
        args: [("power", "The power. Default: 0.5.")];
    /// `lengths, n_split? → lengths`: cuts each segment into parts as equal as can be, longest first.
    LengthsSplit = split, inputs: 1..=2, pure: true, gradient: none,
        args: [("n_split", "The number of parts, unless that is an input.")];
    /// `ids, like? → lengths`: how often each of the ascending ids occurs. There is a length for
    /// each row of `like`, or else just enough.
    SegmentIdsToLengths = |_| Ok(ids_to_lengths), inputs: 1..=2, pure: true, gradient: none;
    /// `ids, like? → ranges`: `SegmentIdsToLengths`, with the start before each length. Those after
    /// the last id are 0.
    SegmentIdsToRanges = |_| Ok(ids_to_ranges), inputs: 1..=2, pure: true, gradient: none;
}

/// The lengths of the first input, whose sum is small enough to be an offset.
fn summable<'a>(io: &Io<'a>) -> Result<Lengths<'a>> {
    let input = io.input(0)?;
    let lengths = Lengths::of(input)?;
    narrow(lengths.total()).map_err(|error| input.error(error))?;
    Ok(lengths)
}

fn to_ids(io: &mut Io) -> Result<()> {
    let lengths = Lengths::of(io.input(0)?)?;
    let ids = io.output(0).resized::<i32>(&[lengths.total()])?;
    lengths.ranges().zip(0..=i32::MAX).for_each(|(rows, id)| ids[rows].fill(id));
    Ok(())
}

fn to_ranges(io: &mut Io) -> Result<()> {
    let lengths = summable(io)?;
    let pairs = lengths.ranges().flat_map(|rows| [rows.start, rows.len()]);
    write_counts(io.output(0), &[lengths.count(), 2], pairs)
}

fn to_offsets(cx: &OpContext) -> Result<impl Operator + use<>> {
    let extra = usize::from(cx.arg_or("include_last_offset", false)?);
    Ok(move |io: &mut Io| {
        let lengths = summable(io)?;
        let offsets = [0].into_iter().chain(lengths.ranges().map(|rows| rows.end));
        write_counts(io.output(0), &[lengths.count() + extra], offsets)
    })
}

fn to_shape(io: &mut Io) -> Result<()> {
    let input = io.input(0)?;
    let lengths = Lengths::of(input)?;
    let longest = lengths.longest();
    if let Some(other) = lengths.iter().find(|&len| len != longest) {
        return Err(input.error(anyhow!("expected equal lengths, found {longest} and {other}")));
    }
    write_counts(io.output(0), &[2], [lengths.count(), longest])
}

fn to_weights(cx: &OpContext) -> Result<impl Operator + use<>> {
    let power: f32 = cx.arg_or("power", 0.5)?;
    Ok(move |io: &mut Io| {
        let lengths = Lengths::of(io.input(0)?)?;
        let weights = io.output(0).resized::<f32>(&[lengths.total()])?;
        for rows in lengths.ranges() {
            weights[rows.clone()].fill((rows.len() as f32).powf(-power));
        }
        Ok(())
    })
}

fn split(cx: &OpContext) -> Result<impl Operator + use<>> {
    let fixed = cx.arg_or("n_split", 0)?;
    Ok(move |io: &mut Io| {
        let lengths = Lengths::of(io.input(0)?)?;
        let parts: i32 = io.optional_input(1)?.map_or(Ok(fixed), |parts| parts.item())?;
        ensure!(parts > 0, "`n_split` must be positive, found {parts}");
        let parts = parts as usize;
        let cut = lengths.iter().flat_map(|len| {
            repeat_n(len / parts + 1, len % parts).chain(repeat_n(len / parts, parts - len % parts))
        });
        write_counts(io.output(0), &[lengths.count().saturating_mul(parts)], cut)
    })
}

/// The number of segments, and the ascending id of each row.
fn sorted_ids<'a>(io: &Io<'a>) -> Result<(usize, impl Iterator<Item = usize> + use<'a>)> {
    let input = io.input(0)?;
    input.dims::<1>()?;
    let implied = rows::implied_count(input)?;
    let count = io.optional_input(1)?.map_or(Ok(implied), rows::count)?;
    let ids = positions(input, count)?;
    narrow(input.len())?;
    ensure!(ids.clone().is_sorted(), input.error(anyhow!("expected ascending ids")));
    Ok((count, ids))
}

fn ids_to_lengths(io: &mut Io) -> Result<()> {
    let (count, ids) = sorted_ids(io)?;
    tally(ids, count, io.output(0))
}

fn ids_to_ranges(io: &mut Io) -> Result<()> {
    let (count, ids) = sorted_ids(io)?;
    let ranges = io.output(0).resized::<i32>(&[count, 2])?.as_chunks_mut::<2>().0;
    ranges.fill([0, 0]);
    let mut started = 0;
    for (id, row) in ids.zip(0..) {
        ranges[started..id + 1].fill([row, 0]);
        ranges[id][1] += 1;
        started = id + 1;
    }
    Ok(())
}
