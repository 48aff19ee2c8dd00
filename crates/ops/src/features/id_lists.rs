//! Making, joining and dropping each example's list of ids.

use anyhow::{Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::with_dtype;
use rand::RngExt;
use rand::distr::Bernoulli;
use smallvec::SmallVec;

use crate::fill::generator;
use crate::lengths::{Lengths, narrow, write_counts};
use crate::rows::collect;

const DROPOUT: [(&str, &str); 2] = [
    ("ratio", "The chance of a replacement. Default: 0."),
    ("replacement_value", "The id that takes its place. Default: 0."),
];

register_operator! {
    /// `(lengths, ids)... → lengths, ids`: the distinct ids of each example in all lists, ascending.
    MergeIdLists = merge, inputs: 2.., outputs: 2, pure: true, gradient: none;
    /// `x → lengths, ids`: the `int32` columns of each row's positive elements.
    DenseVectorToIdList = |_| Ok(from_dense), outputs: 2, pure: true, gradient: none;
    /// `ids, lengths → ids, lengths`: replaces whole lists, at random, by a list of one id.
    SparseDropoutWithReplacement = drop_lists, inputs: 2, outputs: 2, gradient: none, args: DROPOUT;
    /// `ids, lengths → ids, lengths`: replaces single ids at random.
    SparseItemwiseDropoutWithReplacement = drop_ids, inputs: 2, outputs: 2, gradient: none,
        args: DROPOUT;
}

fn merge(cx: &OpContext) -> Result<impl Operator + use<>> {
    ensure!(cx.inputs().len().is_multiple_of(2), "each tensor of lengths needs ids after it");
    let mut merged = Vec::new();
    let mut own = Vec::new();
    Ok(move |io: &mut Io| {
        let examples = io.input(0)?.len();
        let dtype = io.input(1)?.dtype();
        let mut lists = SmallVec::<[_; 8]>::new();
        for first in (0..io.input_count()).step_by(2) {
            let lengths = io.input(first)?;
            let ids = io.input(first + 1)?;
            lengths.expect_len(examples)?;
            ids.dims::<1>()?;
            ids.expect_dtype(&[dtype])?;
            lists.push((Lengths::splitting(lengths, ids)?.iter(), ids.indices()?.iter()));
        }
        merged.clear();
        let lengths = (0..examples).map(|_| {
            own.clear();
            for (lengths, ids) in &mut lists {
                own.extend(ids.by_ref().take(lengths.next().unwrap_or(0)));
            }
            own.sort_unstable();
            own.dedup();
            merged.extend_from_slice(&own);
            own.len()
        });
        write_counts(io.output(0), &[examples], lengths)?;
        with_dtype!(dtype, T in [i32, i64] => collect(io.output(1), merged.iter().map(|&id| id as T)))
    })
}

fn from_dense(io: &mut Io) -> Result<()> {
    let x = io.input(0)?;
    let [examples, columns] = x.dims()?;
    narrow(columns)?;
    let x = x.data::<f32>()?;
    let lists = (0..examples)
        .map(|example| (0..columns).filter(move |column| x[example * columns + column] > 0.0));
    write_counts(io.output(0), &[examples], lists.clone().map(Iterator::count))?;
    collect(io.output(1), lists.flatten().map(|column| column as i32))
}

/// The chance of a replacement, and the id that it leaves.
fn dropout_args(cx: &OpContext) -> Result<(Bernoulli, i64)> {
    let ratio: f32 = cx.arg_or(DROPOUT[0].0, 0.0)?;
    ensure!((0.0..=1.0).contains(&ratio), "`ratio` must be from 0 to 1, found {ratio}");
    Ok((Bernoulli::new(ratio.into())?, cx.arg_or(DROPOUT[1].0, 0)?))
}

fn lists<'a>(io: &Io<'a>) -> Result<(&'a [i64], Lengths<'a>)> {
    let [ids, lengths] = io.inputs()?;
    ids.dims::<1>()?;
    Ok((ids.data()?, Lengths::splitting(lengths, ids)?))
}

fn drop_lists(cx: &OpContext) -> Result<impl Operator + use<>> {
    let (chance, replacement) = dropout_args(cx)?;
    let mut rng = generator(cx);
    let mut kept = Vec::new();
    Ok(move |io: &mut Io| {
        let (ids, lengths) = lists(io)?;
        kept.clear();
        let new_lengths = lengths.ranges().map(|own| {
            let list = if rng.sample(chance) { &[replacement] } else { &ids[own] };
            kept.extend_from_slice(list);
            list.len()
        });
        write_counts(io.output(1), &[lengths.count()], new_lengths)?;
        io.output(0).assign(&[kept.len()], &kept)
    })
}

fn drop_ids(cx: &OpContext) -> Result<impl Operator + use<>> {
    let (chance, replacement) = dropout_args(cx)?;
    let mut rng = generator(cx);
    Ok(move |io: &mut Io| {
        let (ids, lengths) = lists(io)?;
        for (to, &id) in io.output(0).resized::<i64>(&[ids.len()])?.iter_mut().zip(ids) {
            *to = if rng.sample(chance) { replacement } else { id };
        }
        write_counts(io.output(1), &[lengths.count()], lengths.iter())
    })
}
