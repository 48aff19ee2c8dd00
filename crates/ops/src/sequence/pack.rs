//! Between flat batches and packed ones.

use anyhow::{Context, Result, ensure};
use doppio_net::gradient::Backward;
use doppio_net::gradient::Role::{Input as Forward, OutputGrad};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Tensor};

use crate::lengths::Lengths;
use crate::rows::{clear, copy_rows, split_shape};

register_operator! {
    /// `lengths, flat → packed[, present]`: pads the sequences to `[sequences, steps, ...]`.
    /// `present` is false where there is padding.
    PackSegments = pack_segments, inputs: 2, outputs: 1..=2, pure: true,
        gradient: lengths_first("UnpackSegments"), args: [
            ("max_length", "The number of steps, to which longer sequences are cut. Default: the longest."),
            ("pad_minf", "Pad `float32` with -∞, instead of zero."),
            ("return_presence_mask", "Has no effect: a second output asks for the mask."),
        ];
    /// `lengths, packed → flat`: undoes `PackSegments`.
    UnpackSegments = unpack_segments, inputs: 2, pure: true, gradient: lengths_first("PackSegments"),
        args: [("max_length", "The number of steps, to which longer lengths are cut.")];
    /// `flat, lengths → packed`: pads the sequences with zeros, to `[steps, sequences, ...]`.
    PackRNNSequence = |_| Ok(pack_rnn_sequence), inputs: 2, pure: true,
        gradient: lengths_last("UnpackRNNSequence");
    /// `packed, lengths → flat`: undoes `PackRNNSequence`.
    UnpackRNNSequence = |_| Ok(unpack_rnn_sequence), inputs: 2, pure: true,
        gradient: lengths_last("PackRNNSequence");
    /// `packed, lengths → packed`: reverses each sequence of `[steps, sequences, ...]`, and leaves
    /// its padding where it is.
    ReversePackedSegs = |_| Ok(reverse), inputs: 2, pure: true,
        gradient: lengths_last("ReversePackedSegs");
    /// `packed, lengths → packed`: sets the padding of `float32[steps, sequences, ...]` to zero.
    VariableLengthSequencePadding = |_| Ok(zero_padding), inputs: 2, pure: true, in_place: [(0, 0)],
        gradient: lengths_last("VariableLengthSequencePadding");
}

fn lengths_first(op_type: &'static str) -> impl Fn(&mut Backward) -> Result<()> {
    move |backward| backward.call_by_roles(op_type, &[Forward(0), OutputGrad(0)], &[1])
}

fn lengths_last(op_type: &'static str) -> impl Fn(&mut Backward) -> Result<()> {
    move |backward| backward.call_by_roles(op_type, &[OutputGrad(0), Forward(1)], &[0])
}

/// Caffe2 writes -1 for no limit.
fn max_length(cx: &OpContext) -> Result<Option<usize>> {
    match cx.arg_or("max_length", -1i64)? {
        -1 => Ok(None),
        len => usize::try_from(len).map(Some).ok().context("argument `max_length` is negative"),
    }
}

fn pack_segments(cx: &OpContext) -> Result<impl Operator + use<>> {
    let max_length = max_length(cx)?;
    let pads_infinity = cx.arg_or("pad_minf", false)?;
    Ok(move |io: &mut Io| {
        let [lengths, flat] = io.inputs()?;
        let lengths = Lengths::splitting(lengths, flat)?;
        let ([_], row) = split_shape(flat)?;
        let steps = max_length.unwrap_or_else(|| lengths.longest());
        let leading = [lengths.count(), steps];
        let packed = io.output(0);
        clear(packed, flat.dtype(), &leading, row)?;
        if pads_infinity && flat.dtype() == DType::F32 {
            packed.data_mut()?.fill(f32::NEG_INFINITY);
        }
        let mut start = 0;
        for (sequence, len) in lengths.iter().enumerate() {
            let count = len.min(steps);
            copy_rows((packed, sequence * steps), (&flat, start), count, row.iter().product())?;
            start += len;
        }
        if io.output_count() > 1 {
            let present = io.output(1).resized::<bool>(&leading)?;
            for (present, len) in present.chunks_mut(steps.max(1)).zip(lengths.iter()) {
                present.iter_mut().enumerate().for_each(|(step, present)| *present = step < len);
            }
        }
        Ok(())
    })
}

fn unpack_segments(cx: &OpContext) -> Result<impl Operator + use<>> {
    let max_length = max_length(cx)?;
    Ok(move |io: &mut Io| {
        let [lengths, packed] = io.inputs()?;
        let ([count, steps], row) = split_shape(packed)?;
        ensure!(
            max_length.is_none_or(|max_length| max_length == steps),
            "`{}` has {steps} steps, which differs from `max_length`",
            packed.name()
        );
        let lengths = Lengths::within(lengths, count, max_length.map_or(steps, |_| usize::MAX))?;
        let lengths = lengths.iter().map(|len| len.min(steps));
        let flat = io.output(0);
        clear(flat, packed.dtype(), &[lengths.clone().sum()], row)?;
        let mut start = 0;
        for (sequence, len) in lengths.enumerate() {
            copy_rows((flat, start), (&packed, sequence * steps), len, row.iter().product())?;
            start += len;
        }
        Ok(())
    })
}

/// For each row of a flat batch, its row in `[steps, sequences]`.
fn packed_rows(lengths: Lengths) -> impl Iterator<Item = usize> {
    let rows = move |(sequence, len)| (0..len).map(move |step| step * lengths.count() + sequence);
    lengths.iter().enumerate().flat_map(rows)
}

/// Copies one row for each pair of a target and a source.
fn move_rows(
    output: &mut Tensor,
    input: Input,
    row: &[usize],
    mut pairs: impl Iterator<Item = (usize, usize)>,
) -> Result<()> {
    match row.iter().product() {
        0 => Ok(()),
        row_len => {
            pairs.try_for_each(|(to, from)| copy_rows((output, to), (&input, from), 1, row_len))
        }
    }
}

fn pack_rnn_sequence(io: &mut Io) -> Result<()> {
    let [flat, lengths] = io.inputs()?;
    let lengths = Lengths::splitting(lengths, flat)?;
    let ([_], row) = split_shape(flat)?;
    let packed = io.output(0);
    clear(packed, flat.dtype(), &[lengths.longest(), lengths.count()], row)?;
    move_rows(packed, flat, row, packed_rows(lengths).zip(0..))
}

fn unpack_rnn_sequence(io: &mut Io) -> Result<()> {
    let [packed, lengths] = io.inputs()?;
    let ([steps, count], row) = split_shape(packed)?;
    let lengths = Lengths::within(lengths, count, steps)?;
    let flat = io.output(0);
    clear(flat, packed.dtype(), &[lengths.iter().sum()], row)?;
    move_rows(flat, packed, row, (0..).zip(packed_rows(lengths)))
}

fn reverse(io: &mut Io) -> Result<()> {
    let [packed, lengths] = io.inputs()?;
    let ([steps, count], row) = split_shape(packed)?;
    let lengths = Lengths::within(lengths, count, steps)?;
    let reversed = io.output(0);
    reversed.copy_from(&packed)?;
    let pairs = lengths.iter().enumerate().flat_map(|(sequence, len)| {
        (0..len).map(move |step| (step * count + sequence, (len - 1 - step) * count + sequence))
    });
    move_rows(reversed, packed, row, pairs)
}

fn zero_padding(io: &mut Io) -> Result<()> {
    let ([_, count], row) = split_shape(io.peek(0)?)?;
    let row_len = row.iter().product::<usize>().max(1);
    let lengths = Lengths::within(io.input(1)?, count, usize::MAX)?;
    let packed = io.update(0, 0)?.data_mut::<f32>()?;
    for (step, rows) in packed.chunks_mut(count.max(1) * row_len).enumerate() {
        let padding = rows.chunks_mut(row_len).zip(lengths.iter()).filter(|&(_, len)| step >= len);
        padding.for_each(|(row, _)| row.fill(0.0));
    }
    Ok(())
}
