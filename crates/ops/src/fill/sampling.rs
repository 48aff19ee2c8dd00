//! Drawing ids.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, ensure};
use doppio_net::gradient::none;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Tensor, with_dtype};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::shape::{FillShape, SHAPE_ARGS};
use super::{dtype_arg, generator};
use crate::lengths::narrow;

register_operator! {
    /// `[like], [avoided] → y`: distinct uniform integers, none of which is in `avoided`.
    UniqueUniformFill = distinct, inputs: 0..=2, gradient: none, args: SHAPE_ARGS, args: [
        ("min, max", "The limits, which are both included."),
        ("dtype", "`int32` (the default) or `int64`."),
    ];
    /// `weights, values? → indices, values?`: draws one column of each row, with a chance in
    /// proportion to its weight, and picks the value there.
    WeightedSample = one_of_each_row, inputs: 1..=2, outputs: 1..=2, gradient: none;
    /// `sums, like? → indices`: draws positions, with replacement, by the running sums of their weights.
    WeightedMultiSampling = many, inputs: 1..=2, gradient: none,
        args: [("num_samples", "How many, unless `like` gives their shape.")];
}

fn distinct(cx: &OpContext) -> Result<impl Operator + use<>> {
    let dtype = dtype_arg(cx.def(), "dtype")?.unwrap_or(DType::I32);
    dtype.check_one_of(&[DType::I32, DType::I64]).context("argument `dtype`")?;
    let limit = |name| match dtype {
        DType::I32 => cx.required_arg::<i32>(name).map(i64::from),
        _ => cx.required_arg(name),
    };
    let min = limit("min")?;
    let max = limit("max")?;
    ensure!(min < max, "expected `min` below `max`, found {min} and {max}");
    let mut shape = FillShape::new(cx)?;
    let mut rng = generator(cx);
    let mut taken = HashSet::new();
    Ok(move |io: &mut Io| {
        let shape = shape.get(io)?;
        taken.clear();
        if let Some(avoided) = io.optional_input(1)? {
            taken.extend(avoided.indices()?.iter().filter(|id| (min..=max).contains(id)));
        }
        let free = u128::from(max.abs_diff(min)) + 1 - taken.len() as u128;
        with_dtype!(dtype, T in [i32, i64] => {
            let y = io.output(0).resized::<T>(shape)?;
            ensure!(y.len() as u128 <= free, "cannot draw {} distinct integers of {free}", y.len());
            taken.try_reserve(y.len())?;
            // Even drawing all of `n` integers takes only about `n ln n` tries.
            let draws = std::iter::repeat_with(|| rng.random_range(min..=max));
            y.iter_mut().zip(draws.filter(|&id| taken.insert(id))).for_each(|(y, id)| *y = id as T);
            Ok(())
        })
    })
}

/// A position whose chance is its step in the running `sums`. If they are all zero, it is the first.
fn draw(rng: &mut SmallRng, sums: &[f32]) -> i32 {
    let total = sums[sums.len() - 1];
    let point = rng.random::<f32>() * total;
    sums.partition_point(|&sum| sum <= point && sum < total) as i32
}

fn one_of_each_row(cx: &OpContext) -> Result<impl Operator + use<>> {
    ensure!(cx.inputs().len() == cx.outputs().len(), "`values` needs an input and an output");
    let mut rng = generator(cx);
    let mut sums = Tensor::default();
    Ok(move |io: &mut Io| {
        let weights = io.input(0)?;
        let [rows, columns] = weights.dims()?;
        narrow(columns)?;
        let shape = if weights.is_empty() { &[0][..] } else { &[rows, 1] };
        let sums = sums.resized::<f32>(&[columns])?;
        let indices = io.output(0).resized::<i32>(shape)?;
        for (index, row) in indices.iter_mut().zip(non_negative(weights)?.chunks(columns.max(1))) {
            let mut sum = 0.0;
            for (to, weight) in sums.iter_mut().zip(row) {
                sum += weight;
                *to = sum;
            }
            *index = draw(&mut rng, sums);
        }
        if let Some(values) = io.optional_input(1)? {
            values.expect_shape(weights.shape())?;
            let values = values.data::<f32>()?.chunks(columns.max(1));
            let [indices, picked] = io.outputs();
            let picks = values.zip(indices.data::<i32>()?).map(|(row, &at)| row[at as usize]);
            picked.resized(shape)?.iter_mut().zip(picks).for_each(|(to, value)| *to = value);
        }
        Ok(())
    })
}

fn non_negative(weights: Input<'_>) -> Result<&[f32]> {
    let values = weights.data::<f32>()?;
    match values.iter().find(|weight| !(0.0..=f32::MAX).contains(*weight)) {
        Some(weight) => Err(weights.error(anyhow!("{weight} is not a weight"))),
        None => Ok(values),
    }
}

fn many(cx: &OpContext) -> Result<impl Operator + use<>> {
    let count = [cx.arg_or("num_samples", 0usize)?];
    ensure!(
        cx.inputs().len() == 1 || cx.def().find_arg("num_samples").is_none(),
        "give the number of samples once: as `num_samples` or by a second input"
    );
    let mut rng = generator(cx);
    Ok(move |io: &mut Io| {
        let input = io.input(0)?;
        narrow(input.dims::<1>()?[0])?;
        let sums = non_negative(input)?;
        let shape = io.optional_input(1)?.map_or(&count[..], |like| like.shape());
        let shape = if sums.is_empty() { &[0] } else { shape };
        io.output(0).resized(shape)?.fill_with(|| draw(&mut rng, sums));
        Ok(())
    })
}
