//! Dealing rows out to shards by their keys, and collecting them again.

use anyhow::{Result, ensure};
use doppio_net::gradient::{Backward, none};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::with_dtype;

use crate::lengths::{Lengths, write_counts};
use crate::rows::{self, copy_rows, joined, positions};

const PACK: [(&str, &str); 1] =
    [("pack_first_input", "Divides each key by the number of shards. Default: no.")];

register_operator! {
    /// `keys, values... → (keys, values...)...`: deals each key and its rows to the shard that is
    /// the key modulo the number of shards.
    Partition = |cx| partition(cx, 0), inputs: 1.., outputs: 1.., pure: true, gradient: none, args: PACK;
    /// `lengths, keys, values... → (lengths, keys, values...)...`: `Partition` that keeps segments.
    LengthsPartition = |cx| partition(cx, 1), inputs: 2.., outputs: 2.., pure: true, gradient: none,
        args: PACK;
    /// `keys, shards... → values`: the reverse of `Partition`, for one tensor of values.
    GatherByKey = |_| Ok(gather_by_key()), inputs: 2.., pure: true, gradient: gather_gradient;
    /// `keys → positions...`: for each number from 0 on, the `int32` positions of the keys that equal it.
    KeySplit = key_split, outputs: 1.., pure: true, gradient: none,
        args: [("categorical_limit", "The number of outputs.")];
}

/// The positions of the keys that each shard gets, in order.
struct Shards(Vec<Vec<usize>>);

impl Shards {
    fn deal(&mut self, count: usize, shards: impl Iterator<Item = usize>) -> &[Vec<usize>] {
        self.0.resize_with(count, Vec::new);
        self.0.iter_mut().for_each(Vec::clear);
        shards.enumerate().for_each(|(position, shard)| self.0[shard].push(position));
        &self.0
    }

    fn deal_keys(&mut self, count: usize, keys: Input) -> Result<&[Vec<usize>]> {
        Ok(self
            .deal(count, keys.indices()?.iter().map(|key| key.rem_euclid(count as i64) as usize)))
    }
}

/// The keys are the input with the number `first`, after any lengths.
fn partition(cx: &OpContext, first: usize) -> Result<impl Operator + use<>> {
    let inputs = cx.inputs().len();
    ensure!(cx.outputs().len().is_multiple_of(inputs), "each shard needs {inputs} outputs");
    let count = cx.outputs().len() / inputs;
    let divisor = if cx.arg_or(PACK[0].0, false)? { count as i64 } else { 1 };
    let mut shards = Shards(Vec::new());
    Ok(move |io: &mut Io| {
        let keys = io.input(first)?;
        let numbers = keys.indices()?;
        let lengths = (first > 0).then(|| Lengths::splitting(io.input(0)?, keys)).transpose()?;
        for (shard, own) in shards.deal_keys(count, keys)?.iter().enumerate() {
            if let Some(lengths) = lengths {
                keys.dims::<1>()?;
                let before = |row| own.partition_point(|&position| position < row);
                let counts = lengths.ranges().map(|rows| before(rows.end) - before(rows.start));
                write_counts(io.output(shard * inputs), &[lengths.count()], counts)?;
            }
            let own_keys = own.iter().map(|&position| numbers.at(position).div_euclid(divisor));
            with_dtype!(keys.dtype(), T in [i32, i64] => {
                rows::collect(io.output(shard * inputs + first), own_keys.map(|key| key as T))
            })?;
            for index in first + 1..inputs {
                let values = io.input(index)?;
                let Some(row) = values.shape().strip_prefix(keys.shape()) else {
                    return Err(
                        values.mismatch(format_args!("a shape that starts {:?}", keys.shape()))
                    );
                };
                let output = io.output(shard * inputs + index);
                output.resize(values.dtype(), &joined(&[own.len()], row))?;
                for (to, &from) in own.iter().enumerate() {
                    copy_rows((output, to), (&values, from), 1, row.iter().product())?;
                }
            }
        }
        Ok(())
    })
}

fn gather_by_key() -> impl Operator {
    let mut shards = Shards(Vec::new());
    move |io: &mut Io| {
        let [keys, like] = io.inputs()?;
        let ([_], row) = rows::split_shape(like)?;
        io.output(0).resize(like.dtype(), &joined(keys.shape(), row))?;
        for (shard, own) in shards.deal_keys(io.input_count() - 1, keys)?.iter().enumerate() {
            let values = io.input(shard + 1)?;
            values.expect_dtype(&[like.dtype()])?;
            values.expect_shape(&joined(&[own.len()], row))?;
            let output = io.output(0);
            for (from, &to) in own.iter().enumerate() {
                copy_rows((output, to), (&values, from), 1, row.iter().product())?;
            }
        }
        Ok(())
    }
}

fn gather_gradient(backward: &mut Backward) -> Result<()> {
    let inputs = [backward.input(0), backward.output_grad(0)?];
    let shards = (1..backward.forward().input.len()).map(|shard| backward.input_grad(shard));
    let outputs = Vec::from_iter(shards.flat_map(|shard| [format!("_{shard}_keys"), shard]));
    backward.call("Partition", &inputs, &outputs);
    Ok(())
}

fn key_split(cx: &OpContext) -> Result<impl Operator + use<>> {
    let count = cx.outputs().len();
    let limit: usize = cx.required_arg("categorical_limit")?;
    ensure!(limit == count, "`categorical_limit` is {limit}, but there are {count} outputs");
    let mut shards = Shards(Vec::new());
    Ok(move |io: &mut Io| {
        let keys = io.input(0)?;
        let mut pairs = io.all_outputs().zip(shards.deal(count, positions(keys, count)?));
        pairs.try_for_each(|(output, own)| write_counts(output, &[own.len()], own.iter().copied()))
    })
}
