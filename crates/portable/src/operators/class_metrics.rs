//! How good a classifier's predictions are.

use super::prelude::*;

register_signature! {
    /// `scores, labels → accuracies, counts`: for each class, the share of its rows in which it has
    /// the highest score, and the `int32` number of those rows.
    MultiClassAccuracy = |_| Ok(Plain::new(infer_accuracy, accuracy)), inputs: 2, outputs: 2;
    /// `p → y`: the inverse of the geometric mean of a vector of probabilities.
    Perplexity = |_| Ok(Plain::new(infer_perplexity, perplexity));
}

declare_operator! {
    MultiClassAccuracy;
    Perplexity;
}

fn infer_accuracy(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    expect_floats(&inputs[..1])?;
    let [rows, classes] = inputs[0].dims()?;
    inputs[1].expect_dtype(INDEX_TYPES)?;
    inputs[1].expect_len(rows)?;
    outputs.set(0, DType::F32, &[classes]);
    outputs.set(1, DType::I32, &[classes]);
    Ok(())
}

fn accuracy(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [scores] = floats(inputs)?;
    let (accuracies, counts) = outputs.split_at_mut(1);
    let [accuracies] = floats_mut(accuracies)?;
    let counts = counts[0].data_mut::<i32>()?;
    let classes = counts.len();
    accuracies.fill(0.0);
    counts.fill(0);
    for (row, label) in positions(&inputs[1], classes)?.enumerate() {
        let (before, from_label) = scores[row * classes..][..classes].split_at(label);
        let own = from_label[0];
        let wins = before.iter().all(|&x| x < own) && from_label.iter().all(|&x| x <= own);
        accuracies[label] += f32::from(wins);
        counts[label] += 1;
    }
    accuracies.iter_mut().zip(&*counts).for_each(|(wins, &count)| *wins /= count.max(1) as f32);
    Ok(())
}

fn infer_perplexity(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    expect_floats(inputs)?;
    outputs.set(0, DType::F32, &[]);
    Ok(())
}

fn perplexity(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [p] = floats(inputs)?;
    let surprise: f64 = p.iter().map(|&p| -f64::from(p).ln()).sum();
    outputs[0].data_mut()?[0] = (surprise / p.len().max(1) as f64).exp() as f32;
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known, matrix, vector};
    let inputs =
        [matrix([[3.0f32, 1.0, 0.0], [1.0, 2.0, 0.0], [2.0, 2.0, 0.0]]), vector([0, 1, 1])];
    vec![
        known("MultiClassAccuracy", &inputs, [&[1.0, 0.5, 0.0], &[1.0, 2.0, 0.0]]),
        known("Perplexity", &[floats([0.5, 0.125])], [&[4.0]]),
    ]
});
