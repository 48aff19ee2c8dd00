//! Totals over many runs.

use anyhow::{Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Tensor};

register_operator! {
    /// `x → total`: `total = x + gamma total`. A total of another shape starts again from zero.
    Accumulate = accumulate, args: [("gamma", "The share of the total that is kept. Default: 1.")];
    /// `x → counts, totals`: an `int64` histogram of this run's elements, and one of all runs'. The
    /// first and last buckets count what lies below and above the range.
    AccumulateHistogram = histogram, outputs: 2, gradient: none, args: [
        ("lower_bound", "The start of the range. Default: 0."),
        ("upper_bound", "Its end, which is not included. Default: 1."),
        ("num_buckets", "The number of equal buckets within it. Default: 1."),
    ];
}

fn accumulate(cx: &OpContext) -> Result<impl Operator + use<>> {
    let gamma: f32 = cx.arg_or("gamma", 1.0)?;
    Ok(move |io: &mut Io| {
        let x = io.input(0)?;
        let terms = x.data::<f32>()?;
        let total = io.output(0);
        if total.shape() != x.shape() || total.dtype() != x.dtype() {
            return total.copy_from(&x);
        }
        total.data_mut::<f32>()?.iter_mut().zip(terms).for_each(|(sum, x)| *sum = x + gamma * *sum);
        Ok(())
    })
}

fn histogram(cx: &OpContext) -> Result<impl Operator + use<>> {
    let lower: f32 = cx.arg_or("lower_bound", 0.0)?;
    let upper: f32 = cx.arg_or("upper_bound", 1.0)?;
    let buckets: usize = cx.arg_or("num_buckets", 1)?;
    ensure!(buckets > 0, "`num_buckets` must be positive");
    let step = (upper - lower) / buckets as f32;
    let mut totals = Tensor::zeros(DType::I64, &[buckets.saturating_add(2)])?;
    Ok(move |io: &mut Io| {
        let x = io.input(0)?.data::<f32>()?;
        let counts = io.output(0).resized::<i64>(totals.shape())?;
        counts.fill(0);
        for &x in x {
            let bucket = match x {
                x if x < lower => 0,
                x if x < upper => (((x - lower) / step) as usize).min(buckets - 1) + 1,
                _ => buckets + 1,
            };
            counts[bucket] += 1;
        }
        totals.data_mut::<i64>()?.iter_mut().zip(&*counts).for_each(|(total, n)| *total += n);
        io.output(1).copy_from(&totals)
    })
}
