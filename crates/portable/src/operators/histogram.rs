//! The distribution of all the elements of several tensors.

use doppio_tensor::with_dtype;

use super::prelude::*;
use crate::keys::count;

register_signature! {
    /// `xs... → counts`: how many elements lie from each edge up to the next, as `int64`.
    Histogram = histogram, inputs: 1.., keys: [("bin_edges", "At least two, strictly ascending.")];
    /// `xs... → edges, counts`: `Histogram` with edges that span the elements. The last count is 0.
    SelfBinningHistogram = self_binning, inputs: 1.., outputs: 2, keys: [
        ("num_bins", "The number of bins."),
        ("bin_spacing", "`linear` (the default) or `logarithmic`."),
        ("logspace_start", "The least logarithmic edge. Less falls in the first bin. Default: 1e-24."),
        ("abs", "Counts absolute values. Default: no."),
    ];
    /// `xs... → y`: a value that a given share of the elements do not exceed, found by bisection.
    Quantile = quantile, inputs: 1.., keys: [
        ("quantile", "That share, from 0 to 1."),
        ("abs", "Compares absolute values. Default: yes."),
        ("tol", "The relative precision. Default: 1e-3."),
    ];
}

declare_operator! {
    Histogram;
    SelfBinningHistogram;
    Quantile;
}

/// The type of the inputs, which must all be `float32` or all `float64`.
fn common_type(inputs: &[BufferArg]) -> Result<DType> {
    let dtype = inputs[0].dtype();
    inputs[0].expect_dtype(&[DType::F32, DType::F64])?;
    inputs.iter().try_for_each(|input| input.expect_dtype(&[dtype]))?;
    Ok(dtype)
}

fn for_each(inputs: &[BufferArg], is_absolute: bool, mut visit: impl FnMut(f64)) -> Result<()> {
    let mut visit = |x: f64| visit(if is_absolute { x.abs() } else { x });
    for input in inputs {
        match input.dtype() {
            DType::F32 => input.data::<f32>()?.iter().for_each(|&x| visit(x.into())),
            _ => input.data::<f64>()?.iter().for_each(|&x| visit(x)),
        }
    }
    Ok(())
}

/// The least and the greatest element, unless there are no numbers.
fn range(inputs: &[BufferArg], is_absolute: bool) -> Result<Option<[f64; 2]>> {
    let mut range = [f64::INFINITY, f64::NEG_INFINITY];
    for_each(inputs, is_absolute, |x| range = [range[0].min(x), range[1].max(x)])?;
    Ok((range[0] <= range[1]).then_some(range))
}

fn histogram(keys: &FuncConfig) -> Result<Plain> {
    let edges: Vec<f64> = keys.get("bin_edges")?;
    ensure!(
        edges.len() > 1 && edges.is_sorted_by(|a, b| a < b),
        "`bin_edges` must be at least two numbers, strictly ascending"
    );
    let bins = edges.len() - 1;
    Ok(Plain::new(
        move |inputs, outputs| common_type(inputs).map(|_| outputs.set(0, DType::I64, &[bins])),
        move |inputs, outputs| {
            let counts = outputs[0].data_mut::<i64>()?;
            counts.fill(0);
            for_each(inputs, false, |x| {
                let passed = edges.partition_point(|&edge| edge <= x);
                if (1..=bins).contains(&passed) {
                    counts[passed - 1] += 1;
                }
            })
        },
    ))
}

fn self_binning(keys: &FuncConfig) -> Result<Plain> {
    /// Widens the range, so that the greatest element lies below the last edge.
    const SLACK: f64 = 1.0001;
    let bins = count(keys, "num_bins", 0)?;
    let is_absolute = keys.get_or("abs", false)?;
    let start: f64 = keys.get_or("logspace_start", 1e-24)?;
    ensure!(start > 0.0, "`logspace_start` must be positive, found {start}");
    let is_logarithmic = match keys.find::<String>("bin_spacing")?.as_deref() {
        None | Some("linear") => false,
        Some("logarithmic") => true,
        Some(other) => bail!("`bin_spacing`: expected linear or logarithmic, found {other:?}"),
    };
    Ok(Plain::new(
        move |inputs, outputs| {
            outputs.set(0, common_type(inputs)?, &[bins + 1]);
            outputs.set(1, DType::I64, &[bins + 1]);
            Ok(())
        },
        move |inputs, outputs| {
            let [edges, counts] = outputs else { unreachable!() };
            let counts = counts.data_mut::<i64>()?;
            counts.fill(0);
            let Some(range) = range(inputs, is_absolute)? else {
                return edges.bytes_mut().map(|bytes| bytes.fill(0));
            };
            let [least, most] = range.map(|end| if is_logarithmic { end.max(start) } else { end });
            let end = least + (most - least) * SLACK;
            let edge = |share: f64| match is_logarithmic {
                true => least * ((end.ln() - least.ln()) * share).exp(),
                false => least + (end - least) * share,
            };
            with_dtype!(edges.dtype(), T in [f32, f64] => {
                let edges = edges.data_mut::<T>()?;
                (0..=bins).for_each(|index| edges[index] = edge(index as f64 / bins as f64) as T);
                // A range that is too narrow for its type has all of its elements in the first bin.
                let inner = if edges[bins] > most as T { &edges[1..bins] } else { &[] };
                for_each(inputs, is_absolute, |x| {
                    counts[inner.partition_point(|&edge| edge <= x as T)] += 1;
                })
            })
        },
    ))
}

fn quantile(keys: &FuncConfig) -> Result<Plain> {
    let share: f32 = keys.get("quantile")?;
    let is_absolute = keys.get_or("abs", true)?;
    let tolerance: f64 = keys.get_or("tol", 1e-3)?;
    ensure!((0.0..=1.0).contains(&share), "`quantile` must be from 0 to 1, found {share}");
    ensure!(tolerance > 0.0, "`tol` must be positive, found {tolerance}");
    Ok(Plain::new(
        |inputs, outputs| common_type(inputs).map(|dtype| outputs.set(0, dtype, &[1])),
        move |inputs, outputs| {
            let value = bisect(inputs, is_absolute, share, tolerance)?;
            with_dtype!(inputs[0].dtype(), T in [f32, f64] => {
                outputs[0].data_mut::<T>().map(|y| y[0] = value as T)
            })
        },
    ))
}

fn bisect(inputs: &[BufferArg], is_absolute: bool, share: f32, tolerance: f64) -> Result<f64> {
    let [mut low, mut high] = range(inputs, is_absolute)?.context("there are no numbers")?;
    let total: usize = inputs.iter().map(|input| input.len()).sum();
    let wanted = (total as f32 * share).ceil() as usize;
    let count_up_to = |bar: f64| {
        let mut count = 0;
        for_each(inputs, is_absolute, |x| count += usize::from(x <= bar)).map(|()| count)
    };
    if count_up_to(low)? >= wanted {
        return Ok(low);
    }
    while wanted < total && high - low > tolerance * (high.abs() + low.abs()) {
        let middle = low.midpoint(high);
        match count_up_to(middle)? {
            _ if middle <= low || middle >= high => break,
            count if count < wanted => low = middle,
            count if count > wanted => high = middle,
            _ => return Ok(middle),
        }
    }
    Ok(high)
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known, vector};
    let xs = [floats([-1.0, 0.0]), floats([2.0, 4.0])];
    let binned = |inputs: &[_], edges: [f64; 3], counts: [f64; 3]| {
        known("SelfBinningHistogram", inputs, [&edges, &counts]).key("num_bins", 2)
    };
    let quantile = |share, y| known("Quantile", &xs, [&[y]]).key("quantile", share);
    vec![
        known("Histogram", &xs, [&[1.0, 1.0]]).key("bin_edges", [0, 2, 4]),
        binned(&xs, [-1.0, 1.50025, 4.0005], [2.0, 2.0, 0.0]),
        binned(&[floats([3.0, 3.0])], [3.0; 3], [2.0, 0.0, 0.0]),
        binned(&[floats([])], [0.0; 3], [0.0; 3]),
        binned(&[vector([-1.0f64, 3.0, 4.0])], [1.0, 4.0003f64.sqrt(), 4.0003], [1.0, 2.0, 0.0])
            .key("bin_spacing", "logarithmic")
            .key("abs", true),
        quantile(0.0, 0.0),
        quantile(0.5, 1.0),
        quantile(0.5, 1.5).key("abs", false),
        quantile(1.0, 4.0),
    ]
});
