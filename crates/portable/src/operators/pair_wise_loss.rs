//! The loss of RankNet: "Learning to Rank using Gradient Descent" (Burges et al., 2005).

use std::ops::Range;

use super::prelude::*;
use crate::formulas::{log_sigmoid, sigmoid};

register_signature! {
    /// `scores, labels, lengths? → y`: for each session, the mean logistic loss of the pairs whose
    /// labels differ. Without `lengths` there is one session.
    PairWiseLoss = |_| Ok(Plain::new(infer, forward)), inputs: 2..=3;
    /// `scores, labels, dy, lengths? → dscores` of `PairWiseLoss`.
    PairWiseLossGradient = |_| Ok(Plain::new(infer_gradient, backward)), inputs: 3..=4;
}

declare_operator! {
    PairWiseLoss, gradient: &[Input(0), Input(1), OutputGrad(0), Input(2)] => [0];
    PairWiseLossGradient;
}

/// Checks the inputs and counts the losses, of which no scores have none.
fn session_count(inputs: &[BufferArg], lengths: Option<&BufferArg>) -> Result<usize> {
    let [rows, _] = rows_and_width(&inputs[0])?;
    expect_vectors(&inputs[..2], rows)?;
    let count = lengths.map_or(Ok(1), |lengths| vector_len(lengths, &[DType::I32]))?;
    Ok(if rows == 0 { 0 } else { count })
}

fn infer(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    outputs.set(0, DType::F32, &[session_count(inputs, inputs.get(2))?]);
    Ok(())
}

fn infer_gradient(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    expect_vectors(&inputs[2..3], session_count(inputs, inputs.get(3))?)?;
    outputs.set_like(0, &inputs[0]);
    Ok(())
}

fn sessions(
    lengths: Option<&BufferArg>,
    rows: usize,
) -> Result<impl Iterator<Item = Range<usize>>> {
    let cut = lengths.map(|lengths| segments(lengths, rows)).transpose()?;
    Ok(cut.into_iter().flatten().chain(lengths.is_none().then_some(0..rows)))
}

/// The pairs of a session whose labels differ, with the higher one first.
fn pairs(labels: &[f32], session: Range<usize>) -> impl Iterator<Item = (usize, usize)> + Clone {
    let all = session.clone().flat_map(move |high| session.clone().map(move |low| (high, low)));
    all.filter(|&(high, low)| labels[high] - labels[low] >= f32::EPSILON)
}

fn forward(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [scores, labels] = floats(inputs)?;
    let [y] = floats_mut(outputs)?;
    for (y, session) in y.iter_mut().zip(sessions(inputs.get(2), scores.len())?) {
        let pairs = pairs(labels, session);
        let count = pairs.clone().count().max(1);
        let losses = pairs.map(|(high, low)| f64::from(-log_sigmoid(scores[high] - scores[low])));
        *y = (losses.sum::<f64>() / count as f64) as f32;
    }
    Ok(())
}

fn backward(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [scores, labels, dy] = floats(inputs)?;
    let [dscores] = floats_mut(outputs)?;
    dscores.fill(0.0);
    for (dy, session) in dy.iter().zip(sessions(inputs.get(3), scores.len())?) {
        let pairs = pairs(labels, session);
        let share = dy / pairs.clone().count() as f32;
        for (high, low) in pairs {
            let push = share * sigmoid(scores[low] - scores[high]);
            dscores[high] -= push;
            dscores[low] += push;
        }
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::{ArrayD, array};
    let loss = |x: &ArrayD<f64>, high: usize, low: usize| (x[low] - x[high]).exp().ln_1p();
    let inputs = [cases::uniform(&[3]), cases::floats([1.0, 2.0, 1.0]), cases::vector([2, 0, 1])];
    vec![
        cases::case("PairWiseLoss", &inputs, move |x| {
            array![loss(&x[0], 1, 0), 0.0, 0.0].into_dyn()
        }),
        cases::case("PairWiseLoss", &inputs[..2], move |x| {
            array![loss(&x[0], 1, 0).midpoint(loss(&x[0], 1, 2))].into_dyn()
        }),
    ]
});
