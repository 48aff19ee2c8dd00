//! Repeating, picking and padding segments of any type.

use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use doppio_net::gradient::{Role, none};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::with_dtype;

use crate::lengths::{Lengths, ranges_within, write_counts};
use crate::meaning::{Meaning, register_meaning};
use crate::rows::{self, copy_rows, positions};

register_operator! {
    /// `x, lengths → y`: repeats each row as many times as its length says.
    LengthsTile = |_| Ok(tile), inputs: 2, pure: true, gradient: |backward| {
        backward.call_by_roles("LengthsSum", &[Role::OutputGrad(0), Role::Input(1)], &[0])
    };
    /// `x, lengths, indices → y`: the segments that `indices` number, end to end.
    LengthsGather = |_| Ok(gather()), inputs: 3, pure: true;
    /// `x, lengths → y`: pads each segment to one length.
    LengthsPad = pad, inputs: 2, pure: true, gradient: none, args: [
        ("target_length", "That length, which none may exceed."),
        ("padding_value", "The value of the padding. Default: 0."),
    ];
    /// `x, ranges → y, lengths`: the pieces of a vector that pairs of a start and a length give, end
    /// to end. `ranges` is `[examples, pieces, 2]`, and `lengths` has each example's total.
    GatherRanges = |_| Ok(gather_ranges), inputs: 2, outputs: 2, pure: true, gradient: none;
}

register_meaning! {
    LengthsPad = |def| {
        let target = Dim::from(def.get_arg::<usize>("target_length")?.unwrap_or(0));
        Ok(Meaning::shaped(move |inputs| {
            let rows = Dim::product([&inputs[1].at_rank(1)?[0], &target]);
            let row = inputs[0].ranked()?.get(1..)?.iter().cloned();
            Some(Fact::new(inputs[0].dtype, [rows].into_iter().chain(row)))
        }))
    };
}

fn tile(io: &mut Io) -> Result<()> {
    let [x, lengths] = io.inputs()?;
    let lengths = Lengths::within(lengths, rows::count(x)?, usize::MAX)?;
    let y = io.output(0);
    y.resize(x.dtype(), &rows::shape_with(lengths.total(), &x))?;
    let width = rows::width(&x);
    for (from, mut copies) in lengths.ranges().enumerate().filter(|_| width > 0) {
        copies.try_for_each(|to| copy_rows((y, to), (&x, from), 1, width))?;
    }
    Ok(())
}

fn gather() -> impl Operator {
    let mut segments = Vec::<Range<usize>>::new();
    move |io: &mut Io| {
        let [x, lengths, indices] = io.inputs()?;
        indices.dims::<1>()?;
        segments.clear();
        segments.extend(Lengths::splitting(lengths, x)?.ranges());
        let picked = positions(indices, segments.len())?.map(|index| segments[index].clone());
        rows::gather(io.output(0), &x, picked)
    }
}

fn pad(cx: &OpContext) -> Result<impl Operator + use<>> {
    let target: usize = cx.required_arg("target_length")?;
    let value: f64 = cx.arg_or("padding_value", 0.0)?;
    ensure!(target > 0, "`target_length` must be positive");
    Ok(move |io: &mut Io| {
        let [x, input] = io.inputs()?;
        let lengths = Lengths::splitting(input, x)?;
        let longest = lengths.longest();
        ensure!(longest <= target, input.error(anyhow!("the length {longest} exceeds {target}")));
        let shape = rows::shape_with(lengths.count().saturating_mul(target), &x);
        let y = io.output(0);
        with_dtype!(x.dtype(), T in [f32, f64, i32, i64] => {
            y.resized::<T>(&shape).map(|y| y.fill(value as T))
        })?;
        lengths.ranges().enumerate().try_for_each(|(segment, own)| {
            copy_rows((y, segment * target), (&x, own.start), own.len(), rows::width(&x))
        })
    })
}

fn gather_ranges(io: &mut Io) -> Result<()> {
    let [x, ranges] = io.inputs()?;
    let ([examples, pieces], ranges) = ranges_within(ranges, x.dims::<1>()?[0])?;
    rows::gather(io.output(0), &x, ranges.clone())?;
    let mut lens = ranges.map(|range| range.len());
    write_counts(io.output(1), &[examples], (0..examples).map(|_| lens.by_ref().take(pieces).sum()))
}
