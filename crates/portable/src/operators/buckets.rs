//! Turning the columns of a batch of features into categories.

use doppio_tensor::with_dtype;

use super::prelude::*;

register_signature! {
    /// `x → buckets`: how many boundaries lie below each element, as `int32`.
    Bucketize = bucketize, keys: [("boundaries", "The boundaries, ascending.")];
    /// `x, columns, boundaries, lengths → buckets`: `Bucketize` of some columns of a matrix.
    /// `lengths` cuts `boundaries` into those of each.
    BatchBucketize = |_| Ok(Plain::new(infer_columns, bucketize_columns)), inputs: 4;
    /// `x, lengths, boundaries → y`: the bucket of each element of a matrix, as a one among zeros.
    /// `lengths` cuts `boundaries` into those of each column. An element that equals several
    /// boundaries takes the middle one of their buckets.
    BatchBucketOneHot = |_| Ok(Plain::new(one_hot_of(&[DType::F32], 1), mark_buckets)), inputs: 3;
    /// `x, lengths, values → y`: compares each element of a matrix of integers with the values of
    /// its column, giving 1 or 0. `lengths` cuts `values` into those of each column.
    BatchOneHot = |_| Ok(Plain::new(one_hot_of(INDEX_TYPES, 0), mark_values)), inputs: 3;
    /// `x → y`: one of two values, by whether an element exceeds a threshold.
    StumpFunc = stump, in_place: [(0, 0)], keys: [
        ("threshold", "The last element that is low. Default: 0."),
        ("low_value, high_value", "The two values. Default: 0."),
    ];
}

declare_operator! {
    Bucketize, stops_gradient: true;
    BatchBucketize, stops_gradient: true;
    BatchBucketOneHot, stops_gradient: true;
    BatchOneHot, stops_gradient: true;
    StumpFunc, stops_gradient: true;
}

fn bucket(boundaries: &[f32], x: f32) -> usize {
    boundaries.partition_point(|&boundary| boundary < x)
}

fn bucketize(keys: &FuncConfig) -> Result<Plain> {
    let boundaries: Vec<f32> = keys.get_or("boundaries", Vec::new())?;
    ensure!(boundaries.is_sorted(), "`boundaries` must be ascending");
    Ok(Plain::new(each_float_to(DType::I32), move |inputs, outputs| {
        let [x] = floats(inputs)?;
        let buckets = outputs[0].data_mut::<i32>()?;
        buckets.iter_mut().zip(x).for_each(|(y, &x)| *y = bucket(&boundaries, x) as i32);
        Ok(())
    }))
}

fn infer_columns(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    expect_floats(&inputs[..1])?;
    let [rows, _] = inputs[0].dims()?;
    let columns = vector_len(&inputs[1], INDEX_TYPES)?;
    vector_len(&inputs[2], &[DType::F32])?;
    inputs[3].expect_dtype(INDEX_TYPES)?;
    inputs[3].expect_shape(&[columns])?;
    outputs.set(0, DType::I32, &[rows, columns]);
    Ok(())
}

fn bucketize_columns(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [x] = floats(inputs)?;
    let [rows, width] = inputs[0].dims()?;
    let boundaries = inputs[2].data::<f32>()?;
    let buckets = outputs[0].data_mut::<i32>()?;
    let columns = positions(&inputs[1], width)?.zip(segments(&inputs[3], boundaries.len())?);
    for (to, (from, own)) in columns.enumerate() {
        for row in 0..rows {
            let found = bucket(&boundaries[own.clone()], x[row * width + from]);
            buckets[row * inputs[1].len() + to] = found as i32;
        }
    }
    Ok(())
}

/// The rule of an encoding with a column for each value, and `extra` ones for each feature.
fn one_hot_of(
    dtypes: &'static [DType],
    extra: usize,
) -> impl Fn(&[BufferArg], &mut OutputSpecs) -> Result<()> {
    move |inputs, outputs| {
        let x = &inputs[0];
        x.expect_dtype(dtypes)?;
        let [rows, features] = x.dims()?;
        inputs[1].expect_dtype(INDEX_TYPES)?;
        inputs[1].expect_len(features)?;
        inputs[2].expect_dtype(&[x.dtype()])?;
        outputs.set(0, x.dtype(), &[rows, inputs[2].len() + extra * features]);
        Ok(())
    }
}

fn mark_buckets(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [x] = floats(inputs)?;
    let [rows, features] = inputs[0].dims()?;
    let boundaries = inputs[2].data::<f32>()?;
    let [y] = floats_mut(outputs)?;
    y.fill(0.0);
    for (feature, own) in segments(&inputs[1], boundaries.len())?.enumerate() {
        let first = own.start + feature;
        let own = &boundaries[own];
        for row in 0..rows {
            let x = x[row * features + feature];
            let middle = bucket(own, x).midpoint(own.partition_point(|&boundary| boundary <= x));
            y[row * (boundaries.len() + features) + first + middle] = 1.0;
        }
    }
    Ok(())
}

fn mark_values(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [rows, features] = inputs[0].dims()?;
    with_dtype!(inputs[0].dtype(), T in [i32, i64] => {
        let x = inputs[0].data::<T>()?;
        let values = inputs[2].data::<T>()?;
        let y = outputs[0].data_mut::<T>()?;
        for (feature, own) in segments(&inputs[1], values.len())?.enumerate() {
            for row in 0..rows {
                let x = x[row * features + feature];
                own.clone().for_each(|at| y[row * values.len() + at] = T::from(x == values[at]));
            }
        }
        Ok(())
    })
}

fn stump(keys: &FuncConfig) -> Result<Pointwise> {
    let threshold: f32 = keys.get_or("threshold", 0.0)?;
    let low: f32 = keys.get_or("low_value", 0.0)?;
    let high: f32 = keys.get_or("high_value", 0.0)?;
    Ok(Pointwise::new(move |x: f32| if x <= threshold { low } else { high }))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known, matrix, vector};
    let x = matrix([[1.0f32, 2.0], [9.0, 0.0]]);
    let boundaries = floats([1.0, 2.0, 2.0]);
    let chosen = [x.clone(), vector([1, 0]), boundaries.clone(), vector([1, 2])];
    let marked = [1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0];
    let ids = [matrix([[1i64, 2], [3, 5]]), vector([2, 1]), vector([1i64, 3, 5])];
    let stump = cases::pointwise("StumpFunc", x.clone(), |x| if x > 1.0 { 4.0 } else { 3.0 });
    vec![
        known("Bucketize", &chosen[..1], [&[0.0, 1.0, 2.0, 0.0]]).key("boundaries", [1, 2]),
        known("BatchBucketize", &chosen, [&[1.0, 0.0, 0.0, 2.0]]),
        known("BatchBucketOneHot", &[x, vector([1, 2]), boundaries], [&marked]),
        known("BatchOneHot", &ids, [&[1.0, 0.0, 0.0, 0.0, 1.0, 1.0]]),
        stump.key("threshold", 1).key("low_value", 3).key("high_value", 4),
    ]
});
