//! The gradient of each row that went into a segment.

use anyhow::Result;
use doppio_net::{Input, Io, Operator, register_operator};
use doppio_tensor::Tensor;

use super::count::{count_ids, count_runs};
use crate::lengths::Lengths;
use crate::register_function_operator;
use crate::rows::{self, positions};

register_function_operator! {
    /// `dy, ids → rows` of a sum by segment ids.
    SortedSegmentSumGradient | SparseSortedSegmentSumGradient | SparseUnsortedSegmentSumGradient
        = Gather, supplies: ["axis", "wrap_indices", "match_outer"];
}

register_operator! {
    /// `dy, ids → rows` of a mean by segment ids.
    SortedSegmentMeanGradient | SparseSortedSegmentMeanGradient | UnsortedSegmentMeanGradient
        | SparseUnsortedSegmentMeanGradient = |_| Ok(of_mean()), inputs: 2, pure: true;
    /// `weights, dy, ids → rows` of a weighted sum by segment ids.
    SortedSegmentWeightedSumGradient | SparseSortedSegmentWeightedSumGradient
        | UnsortedSegmentWeightedSumGradient | SparseUnsortedSegmentWeightedSumGradient
        = |_| Ok(of_weighted_sum), inputs: 3, pure: true;

    /// `x, y, dy, ids → dx` of `SortedSegmentRangeSum`.
    SortedSegmentRangeSumGradient = |_| Ok(of_range(|_, _, _| 1.0)), inputs: 4, pure: true;
    /// `x, y, dy, ids → dx` of `SortedSegmentRangeMean`.
    SortedSegmentRangeMeanGradient = |_| Ok(of_range(|_, _, len| len.recip())), inputs: 4, pure: true;
    /// `x, y, dy, ids → dx` of `SortedSegmentRangeMax`.
    SortedSegmentRangeMaxGradient = |_| Ok(of_range(slope_of_max)), inputs: 4, pure: true;
    /// `x, y, dy, ids → dx` of `SortedSegmentRangeLogSumExp`.
    SortedSegmentRangeLogSumExpGradient = |_| Ok(of_range(|x, y, _| (x - y).exp())), inputs: 4,
        pure: true;
    /// `x, y, dy, ids → dx` of `SortedSegmentRangeLogMeanExp`.
    SortedSegmentRangeLogMeanExpGradient = |_| Ok(of_range(|x, y, len| (x - y).exp() / len)),
        inputs: 4, pure: true;
    /// `y, dy, lengths, x → dx` of `LengthsMax`.
    LengthsMaxWithMainInputAndForwardOutputGradient = |_| Ok(of_lengths_max), inputs: 4, pure: true;
}

/// Writes the row of `dy` that each id numbers, times `factor(position, id)`.
fn spread(
    dy: Input,
    ids: Input,
    factor: impl Fn(usize, usize) -> f32,
    output: &mut Tensor,
) -> Result<()> {
    let [len] = ids.dims()?;
    let ids = positions(ids, rows::count(dy)?)?;
    let width = rows::width(&dy);
    let from = dy.data::<f32>()?;
    let rows = output.resized::<f32>(&rows::shape_with(len, &dy))?.chunks_mut(width.max(1));
    for (position, (row, id)) in rows.zip(ids).enumerate() {
        let factor = factor(position, id);
        row.iter_mut().zip(&from[id * width..]).for_each(|(to, dy)| *to = factor * dy);
    }
    Ok(())
}

fn of_mean() -> impl Operator {
    let mut lengths = Tensor::default();
    move |io: &mut Io| {
        let [dy, ids] = io.inputs()?;
        count_ids(ids, rows::count(dy)?, &mut lengths)?;
        let lengths = lengths.data::<i32>()?;
        spread(dy, ids, |_, id| (lengths[id] as f32).recip(), io.output(0))
    }
}

fn of_weighted_sum(io: &mut Io) -> Result<()> {
    let [weights, dy, ids] = io.inputs()?;
    weights.expect_len(ids.len())?;
    let weights = weights.data::<f32>()?;
    spread(dy, ids, |position, _| weights[position], io.output(0))
}

fn slope_of_max(x: f32, y: f32, _len: f32) -> f32 {
    f32::from(x == y)
}

/// Writes `dy` times `slope(x, y, length)`, for segments that cover `x`.
fn by_slope(
    [x, y, dy]: [Input; 3],
    lengths: impl Iterator<Item = usize> + Clone,
    slope: impl Fn(f32, f32, f32) -> f32,
    dx: &mut Tensor,
) -> Result<()> {
    // A recurrent step may have reshaped `y` since.
    y.expect_len(lengths.clone().count().saturating_mul(rows::width(&x)))?;
    dy.expect_len(y.len())?;
    let width = rows::width(&x).max(1);
    let results = y.data::<f32>()?.chunks(width).zip(dy.data::<f32>()?.chunks(width));
    let inputs = x.data::<f32>()?.chunks(width);
    let mut rows = dx.resized::<f32>(x.shape())?.chunks_mut(width).zip(inputs);
    for ((y, dy), len) in results.zip(lengths) {
        for (dx, x) in rows.by_ref().take(len) {
            (0..width).for_each(|at| dx[at] = dy[at] * slope(x[at], y[at], len as f32));
        }
    }
    Ok(())
}

fn of_range(slope: impl Fn(f32, f32, f32) -> f32 + Send + 'static) -> impl Operator {
    let mut lengths = Tensor::default();
    move |io: &mut Io| {
        let [x, y, dy, ids] = io.inputs()?;
        rows::expect_count(x, ids.len())?;
        count_runs(ids, &mut lengths)?;
        let lengths = lengths.data::<i32>()?.iter().map(|&len| len as usize);
        by_slope([x, y, dy], lengths, &slope, io.output(0))
    }
}

fn of_lengths_max(io: &mut Io) -> Result<()> {
    let [y, dy, lengths, x] = io.inputs()?;
    by_slope([x, y, dy], Lengths::splitting(lengths, x)?.iter(), slope_of_max, io.output(0))
}
