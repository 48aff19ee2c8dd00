//! `TopK` where the candidates, or the numbers to keep, differ from row to row.

use anyhow::{Result, anyhow, ensure};
use doppio_net::gradient::Role::{Input as Forward, Output, OutputGrad};
use doppio_net::gradient::calls;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};

use super::positions;
use super::rank::select_largest;
use crate::lengths::{Lengths, narrow};

const K: [(&str, &str); 1] = [("k", "How many to keep.")];

register_operator! {
    /// `x, lengths → values, indices`: the `k` largest elements of each segment of a vector,
    /// descending, and their `int32` positions in it. The rest of a short one are 0 with index -1.
    LengthsTopK = by_segment, inputs: 2, outputs: 2, pure: true, args: K,
        gradient: calls([Forward(1), Output(1), OutputGrad(0)], [0]);
    /// `lengths, indices, dy → dx` of `LengthsTopK`.
    LengthsTopKGradient = by_segment_gradient, inputs: 3, pure: true, args: K;
    /// `x, k → values, indices`: the largest elements along the last axis, with a count in `k` for
    /// each row. The results of the rows are end to end.
    FlexibleTopK = |_| Ok(flexible()), inputs: 2, outputs: 2, pure: true,
        gradient: calls([Forward(0), Forward(1), OutputGrad(0), Output(1)], [0]);
    /// `x, k, dy, indices → dx` of `FlexibleTopK`.
    FlexibleTopKGradient = |_| Ok(flexible_gradient), inputs: 4, pure: true;
}

fn k_arg(cx: &OpContext) -> Result<usize> {
    let k = cx.required_arg("k")?;
    ensure!(k > 0, "`k` must be at least 1");
    Ok(k)
}

fn by_segment(cx: &OpContext) -> Result<impl Operator + use<>> {
    let k = k_arg(cx)?;
    let mut best = Vec::new();
    Ok(move |io: &mut Io| {
        let [x, lengths] = io.inputs()?;
        narrow(x.dims::<1>()?[0])?;
        let lengths = Lengths::splitting(lengths, x)?;
        let x = x.data::<f32>()?;
        let [values, indices] = io.outputs();
        let values = values.resized::<f32>(&[lengths.count(), k])?;
        let indices = indices.resized::<i32>(&[lengths.count(), k])?;
        values.fill(0.0);
        indices.fill(-1);
        for (segment, own) in lengths.ranges().enumerate() {
            select_largest(x[own].iter().copied(), k, &mut best);
            for (at, &(value, index)) in (segment * k..).zip(&best) {
                values[at] = value;
                indices[at] = index as i32;
            }
        }
        Ok(())
    })
}

fn by_segment_gradient(cx: &OpContext) -> Result<impl Operator + use<>> {
    let k = k_arg(cx)?;
    Ok(move |io: &mut Io| {
        let [lengths, indices, dy] = io.inputs()?;
        let lengths = Lengths::of(lengths)?;
        indices.expect_len(lengths.count().saturating_mul(k))?;
        dy.expect_len(indices.len())?;
        let picks = indices.data::<i32>()?.chunks(k).zip(dy.data::<f32>()?.chunks(k));
        let dx = io.output(0).resized::<f32>(&[lengths.total()])?;
        dx.fill(0.0);
        for ((picked, dy), own) in picks.zip(lengths.ranges()) {
            let dx = &mut dx[own];
            for (&index, &dy) in picked.iter().zip(dy).take(dx.len()) {
                let stray = || indices.error(anyhow!("index {index} is outside its segment"));
                *dx.get_mut(index as usize).ok_or_else(stray)? = dy;
            }
        }
        Ok(())
    })
}

/// The length of a row of `x`, and how many to keep of each.
fn counts<'a>(x: Input, k: Input<'a>) -> Result<(usize, Lengths<'a>)> {
    let (rows, last) = x.shape().split_at(x.axis(-1)?);
    let counts = Lengths::within(k, rows.iter().product(), usize::MAX)?;
    match counts.iter().find(|count| !(1..=last[0]).contains(count)) {
        Some(count) => {
            Err(k.error(anyhow!("expected counts from 1 to {}, found {count}", last[0])))
        }
        None => Ok((last[0], counts)),
    }
}

fn flexible() -> impl Operator {
    let mut best = Vec::new();
    move |io: &mut Io| {
        let [x, k] = io.inputs()?;
        let (width, counts) = counts(x, k)?;
        let [values, indices] = io.outputs();
        let values = values.resized::<f32>(&[counts.total()])?;
        let indices = indices.resized::<i64>(&[counts.total()])?;
        for (row, own) in x.data::<f32>()?.chunks(width.max(1)).zip(counts.ranges()) {
            select_largest(row.iter().copied(), own.len(), &mut best);
            for (at, &(value, index)) in own.zip(&best) {
                values[at] = value;
                indices[at] = index as i64;
            }
        }
        Ok(())
    }
}

fn flexible_gradient(io: &mut Io) -> Result<()> {
    let [x, k, dy, indices] = io.inputs()?;
    let (width, counts) = counts(x, k)?;
    dy.expect_len(counts.total())?;
    indices.expect_len(counts.total())?;
    let mut picks = positions(indices, width)?.zip(dy.data::<f32>()?);
    let dx = io.output(0).resized::<f32>(x.shape())?;
    dx.fill(0.0);
    for (row, count) in dx.chunks_mut(width.max(1)).zip(counts.iter()) {
        picks.by_ref().take(count).for_each(|(index, &dy)| row[index] = dy);
    }
    Ok(())
}
