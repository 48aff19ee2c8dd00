//! Rows before and after each sequence of a flat batch.

use std::ops::Add;

use anyhow::{Context, Result, anyhow, ensure};
use doppio_net::gradient::Backward;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::{Element, Tensor, with_dtype};

use crate::lengths::{Lengths, write_counts};
use crate::rows::{clear, copy_rows, split_shape};

register_operator! {
    /// `flat[, lengths[, start[, end]]] → flat[, lengths]`: puts copies of the row `start` before
    /// each sequence, and of `end` after it.
    ///
    /// Without `lengths` there is one sequence. `start` defaults to zeros, and `end` to `start`.
    AddPadding = |cx| with_widths(cx, add), inputs: 1..=4, outputs: 1..=2, pure: true,
        gradient: add_gradient, args: WIDTHS;
    /// `flat[, lengths] → flat[, lengths]`: undoes `AddPadding`.
    RemovePadding = |cx| with_widths(cx, remove), inputs: 1..=2, outputs: 1..=2, pure: true,
        gradient: remove_gradient, args: WIDTHS;
    /// `flat[, lengths] → start[, end]`: the sums of the rows that `RemovePadding` would remove.
    /// With one output, it is the sum of both.
    GatherPadding = |cx| with_widths(cx, gather), inputs: 1..=2, outputs: 1..=2, pure: true,
        args: WIDTHS;
    /// `lengths, flat... → lengths, flat...`: gives each empty sequence one row of zeros.
    PadEmptySamples = |_| Ok(pad_empty), inputs: 1.., outputs: 1.., pure: true;
}

const WIDTHS: [(&str, &str); 2] = [
    ("padding_width", "The number of rows before each sequence. Default: 1."),
    ("end_padding_width", "The number after it. Default: the same."),
];

#[derive(Clone, Copy)]
struct Widths {
    start: usize,
    end: usize,
}

impl Widths {
    fn both(self) -> usize {
        self.start.saturating_add(self.end)
    }
}

fn with_widths(
    cx: &OpContext,
    run: fn(&mut Io, Widths) -> Result<()>,
) -> Result<impl Operator + use<>> {
    let start = cx.arg_or("padding_width", 1)?;
    // Caffe2 takes any negative width for the default.
    let end = usize::try_from(cx.arg_or("end_padding_width", -1i64)?).unwrap_or(start);
    Ok(move |io: &mut Io| run(io, Widths { start, end }))
}

/// The lengths in the second input, or else the one length of the whole of the first.
fn sequences<'a>(io: &Io<'a>) -> Result<impl Iterator<Item = usize> + Clone + use<'a>> {
    let flat = io.input(0)?;
    let ([rows], _) = split_shape(flat)?;
    let given = io.optional_input(1)?.map(|input| Lengths::splitting(input, flat)).transpose()?;
    Ok(given.into_iter().flat_map(Lengths::iter).chain(given.is_none().then_some(rows)))
}

/// Like [`sequences`], for those that include their padding.
fn padded_sequences<'a>(
    io: &Io<'a>,
    widths: Widths,
) -> Result<impl Iterator<Item = usize> + Clone + use<'a>> {
    let lengths = sequences(io)?;
    match lengths.clone().find(|&len| len < widths.both()) {
        Some(len) => Err(anyhow!("a sequence of {len} rows has no {} of padding", widths.both())),
        None => Ok(lengths),
    }
}

fn write_lengths(output: &mut Tensor, lengths: impl Iterator<Item = usize> + Clone) -> Result<()> {
    write_counts(output, &[lengths.clone().count()], lengths)
}

fn add(io: &mut Io, widths: Widths) -> Result<()> {
    let flat = io.input(0)?;
    let ([_], row) = split_shape(flat)?;
    let row_len = row.iter().product();
    let lengths = sequences(io)?;
    let start = io.optional_input(2)?;
    let end = io.optional_input(3)?.or(start);
    for padding in start.iter().chain(&end) {
        padding.expect_dtype(&[flat.dtype()])?;
        padding.expect_len(row_len)?;
    }
    let new_lengths = lengths.clone().map(|len| len.saturating_add(widths.both()));
    let padded = io.output(0);
    clear(padded, flat.dtype(), &[new_lengths.clone().fold(0, usize::saturating_add)], row)?;
    let repeat = |padded: &mut Tensor, padding: Option<Input>, first: usize, count: usize| {
        let Some(padding) = padding.filter(|_| row_len > 0) else { return Ok(()) };
        (first..first + count).try_for_each(|to| copy_rows((padded, to), (&padding, 0), 1, row_len))
    };
    let mut from = 0;
    for (sequence, len) in lengths.enumerate() {
        let to = from + sequence * widths.both();
        repeat(padded, start, to, widths.start)?;
        copy_rows((padded, to + widths.start), (&flat, from), len, row_len)?;
        repeat(padded, end, to + widths.start + len, widths.end)?;
        from += len;
    }
    if io.output_count() > 1 { write_lengths(io.output(1), new_lengths) } else { Ok(()) }
}

fn remove(io: &mut Io, widths: Widths) -> Result<()> {
    let padded = io.input(0)?;
    let ([_], row) = split_shape(padded)?;
    let lengths = padded_sequences(io, widths)?.map(|len| len - widths.both());
    let flat = io.output(0);
    clear(flat, padded.dtype(), &[lengths.clone().sum()], row)?;
    let mut to = 0;
    for (sequence, len) in lengths.clone().enumerate() {
        let from = to + sequence * widths.both() + widths.start;
        copy_rows((flat, to), (&padded, from), len, row.iter().product())?;
        to += len;
    }
    if io.output_count() > 1 { write_lengths(io.output(1), lengths) } else { Ok(()) }
}

fn gather(io: &mut Io, widths: Widths) -> Result<()> {
    let padded = io.input(0)?;
    let ([_], row) = split_shape(padded)?;
    io.all_outputs().try_for_each(|sums| clear(sums, padded.dtype(), &[], row))?;
    let last_output = io.output_count() - 1;
    let mut start = 0;
    for len in padded_sequences(io, widths)? {
        let ends = [(0, start, widths.start), (last_output, start + len - widths.end, widths.end)];
        for (output, first, count) in ends {
            with_dtype!(padded.dtype(), T in [f32, f64, i32, i64] => {
                add_rows::<T>(padded, first, count, io.output(output))
            })?;
        }
        start += len;
    }
    Ok(())
}

fn add_rows<T: Summand>(rows: Input, first: usize, count: usize, sums: &mut Tensor) -> Result<()> {
    let sums = sums.data_mut::<T>()?;
    for row in rows.data::<T>()?.chunks(sums.len().max(1)).skip(first).take(count) {
        sums.iter_mut().zip(row).for_each(|(sum, &term)| *sum = sum.plus(term));
    }
    Ok(())
}

/// A number whose sums wrap around instead of panicking.
trait Summand: Element + Copy {
    fn plus(self, other: Self) -> Self;
}

macro_rules! summands {
    ($($number:ty => $plus:path),+) => {$(
        impl Summand for $number {
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
        }
    )+};
}

summands!(f32 => Add::add, f64 => Add::add, i32 => i32::wrapping_add, i64 => i64::wrapping_add);

fn pad_empty(io: &mut Io) -> Result<()> {
    ensure!(io.input_count() == io.output_count(), "expected an output for each input");
    let given = io.input(0)?;
    let new_lengths = Lengths::of(given)?.iter().map(|len| len.max(1));
    write_lengths(io.output(0), new_lengths.clone())?;
    for index in 1..io.input_count() {
        let flat = io.input(index)?;
        let lengths = Lengths::splitting(given, flat)?;
        let ([_], row) = split_shape(flat)?;
        let padded = io.output(index);
        clear(padded, flat.dtype(), &[new_lengths.clone().sum()], row)?;
        let mut from = 0;
        let mut to = 0;
        for len in lengths.iter() {
            copy_rows((padded, to), (&flat, from), len, row.iter().product())?;
            from += len;
            to += len.max(1);
        }
    }
    Ok(())
}

/// The gradient of the first output, and its lengths if the input had any.
fn grad_and_lengths<'a>(backward: &Backward<'a>) -> Result<Vec<&'a str>> {
    let forward = backward.forward();
    let mut inputs = vec![backward.output_grad(0)?];
    if forward.input.len() > 1 {
        inputs.push(forward.output.get(1).context("it needs the lengths as a second output")?);
    }
    Ok(inputs)
}

fn add_gradient(backward: &mut Backward) -> Result<()> {
    let inputs = grad_and_lengths(backward)?;
    let grad = backward.input_grad(0);
    backward.call("RemovePadding", &inputs, &[grad]);
    let paddings = 2..backward.forward().input.len();
    let grads = Vec::from_iter(paddings.map(|input| backward.input_grad(input)));
    if !grads.is_empty() {
        backward.call("GatherPadding", &inputs, &grads);
    }
    Ok(())
}

fn remove_gradient(backward: &mut Backward) -> Result<()> {
    let inputs = grad_and_lengths(backward)?;
    let grad = backward.input_grad(0);
    backward.call("AddPadding", &inputs, &[grad]);
    Ok(())
}
