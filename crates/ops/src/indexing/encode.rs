//! Changing how ids are written.

use anyhow::{Context, Result};
use doppio_net::gradient::none;
use doppio_net::{Io, Operator, register_operator};
use doppio_tensor::with_dtype;

use super::{count, positions};
use crate::lengths::Lengths;

register_operator! {
    /// `indices, size → y`: a `float32` row for each index, which is 1 there and 0 elsewhere.
    OneHot = |_| Ok(one_hot), inputs: 2, pure: true, gradient: none;
    /// `x → values, remapping?`: the distinct integers of a vector, ascending, and where among them
    /// each element is, as `int32`.
    Unique = |_| Ok(unique()), outputs: 1..=2, pure: true;
    /// `lengths, indices, size → y`: like `OneHot`, with one row for each segment of `indices`.
    SegmentOneHot = |_| Ok(segment_one_hot), inputs: 3, pure: true, gradient: none;
}

fn one_hot(io: &mut Io) -> Result<()> {
    let indices = io.input(0)?;
    let size = count(io.input(1)?)?;
    let [rows] = indices.dims()?;
    let indices = positions(indices, size)?;
    let y = io.output(0).resized::<f32>(&[rows, size])?;
    y.fill(0.0);
    indices.enumerate().for_each(|(row, index)| y[row * size + index] = 1.0);
    Ok(())
}

fn unique() -> impl Operator {
    let mut sorted = Vec::<(i64, i32)>::new();
    move |io: &mut Io| {
        let x = io.input(0)?;
        let [len] = x.dims()?;
        let count = i32::try_from(len).context("the positions do not fit int32")?;
        sorted.clear();
        sorted.try_reserve(len)?;
        sorted.extend(x.indices()?.iter().zip(0..count));
        sorted.sort_unstable_by_key(|&(value, _)| value);
        let runs = || sorted.chunk_by(|a, b| a.0 == b.0);
        if io.output_count() > 1 {
            let remapping = io.output(1).resized::<i32>(&[len])?;
            for (run, id) in runs().zip(0..count) {
                run.iter().for_each(|&(_, position)| remapping[position as usize] = id);
            }
        }
        with_dtype!(x.dtype(), T in [i32, i64] => {
            let values = io.output(0).resized::<T>(&[runs().count()])?;
            values.iter_mut().zip(runs()).for_each(|(value, run)| *value = run[0].0 as T);
            Ok(())
        })
    }
}

fn segment_one_hot(io: &mut Io) -> Result<()> {
    let [lengths, indices, size] = io.inputs()?;
    indices.dims::<1>()?;
    let lengths = Lengths::splitting(lengths, indices)?;
    let size = count(size)?;
    let mut indices = positions(indices, size)?;
    let y = io.output(0).resized::<f32>(&[lengths.count(), size])?;
    y.fill(0.0);
    for (row, len) in lengths.iter().enumerate() {
        indices.by_ref().take(len).for_each(|index| y[row * size + index] = 1.0);
    }
    Ok(())
}
