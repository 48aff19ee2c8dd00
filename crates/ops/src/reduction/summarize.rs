//! Statistics for watching a blob during training.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use doppio_net::{Io, OpContext, Operator, register_operator};

register_operator! {
    /// The minimum, maximum, mean and sample standard deviation of a `float32` tensor.
    Summarize = summarize, outputs: 0..=1,
        args: [("to_file", "Also writes a line a run to `<input>.summary` in the root folder. Default: 0.")];
}

fn summarize(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut log = None;
    if cx.arg_or("to_file", 0i64)? != 0 {
        let path = cx.workspace().resolve_path(format!("{}.summary", cx.def().input[0]))?;
        log =
            Some(File::create(&path).with_context(|| format!("cannot create {}", path.display()))?);
    }
    Ok(move |io: &mut Io| {
        let x = io.input(0)?;
        let summary = statistics(x.data()?).ok_or_else(|| x.mismatch("at least one element"))?;
        if let Some(log) = &mut log {
            let [min, max, mean, deviation] = summary;
            log.write_all(format!("{min} {max} {mean} {deviation}\n").as_bytes())?;
        }
        io.all_outputs().try_for_each(|output| output.assign(&[summary.len()], &summary))
    })
}

fn statistics(values: &[f32]) -> Option<[f32; 4]> {
    let min = values.iter().copied().reduce(f32::min)?;
    let max = values.iter().copied().reduce(f32::max)?;
    let wide = values.iter().map(|&value| f64::from(value));
    let count = values.len() as f64;
    let mean = wide.clone().sum::<f64>() / count;
    let variance = wide.map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
    Some([min, max, mean as f32, variance.sqrt() as f32])
}
