//! The area under each class's curve of precision against recall.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};

register_operator! {
    /// `scores, labels → precisions`: each column's average precision, over the latest rows of all
    /// runs. A label is 1 where the row belongs to the class, and otherwise 0.
    APMeter = meter, inputs: 2, gradient: none,
        args: [("buffer_size", "How many rows count. Default: 1000.")];
}

fn meter(cx: &OpContext) -> Result<impl Operator + use<>> {
    let capacity: usize = cx.arg_or("buffer_size", 1000)?;
    let mut classes = None;
    // The score and label of each element, row after row.
    let mut latest = VecDeque::<(f32, bool)>::new();
    let mut ranked = Vec::new();
    Ok(move |io: &mut Io| {
        let [scores, labels] = io.inputs()?;
        let [_, columns] = scores.dims()?;
        labels.expect_shape(scores.shape())?;
        let is_positive = labels.indices()?.iter().map(|label| label != 0);
        let pairs = scores.data::<f32>()?.iter().copied().zip(is_positive);
        let known = *classes.get_or_insert(columns);
        ensure!(known == columns, scores.mismatch(format_args!("{known} columns, as before")));
        latest.extend(pairs);
        latest.drain(..latest.len().saturating_sub(capacity.saturating_mul(columns)));
        for (class, y) in io.output(0).resized::<f32>(&[columns])?.iter_mut().enumerate() {
            ranked.clear();
            ranked.extend(latest.iter().skip(class).step_by(columns).copied());
            *y = average_precision(&mut ranked);
        }
        Ok(())
    })
}

fn average_precision(pairs: &mut [(f32, bool)]) -> f32 {
    // Adding zero makes the two zeros tie.
    pairs.sort_by(|a, b| (b.0 + 0.0).total_cmp(&(a.0 + 0.0)));
    let mut hits = 0.0f64;
    let mut sum = 0.0;
    for (rank, _) in pairs.iter().enumerate().filter(|(_, pair)| pair.1) {
        hits += 1.0;
        sum += hits / (rank + 1) as f64;
    }
    (sum / hits.max(1.0)) as f32
}
