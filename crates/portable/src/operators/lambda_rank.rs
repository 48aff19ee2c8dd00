//! LambdaRank, of "Learning to Rank with Nonsmooth Cost Functions" (Burges et al., 2006).
//!
//! Each pair of a session pulls on its two scores by how much swapping them would change the
//! discounted cumulative gain (DCG). Those pulls stand in for a gradient.

use super::prelude::*;
use crate::formulas::{log_sigmoid, sigmoid};

register_signature! {
    /// `scores, relevance, lengths → y, pulls`: the loss of each session, and the slope of each score.
    LambdaRankNdcg = lambda_rank, inputs: 3, outputs: 2, keys: [
        ("use_ndcg_as_loss", "The loss is the DCG's gap to the best, not logistic. Default: no."),
        ("use_exp_gain", "With that loss, a gain is `2^relevance`, not the relevance. Default: yes."),
        ("use_idcg_normalization", "Divides both outputs by the best DCG. Default: yes."),
    ];
    /// `scores, lengths, pulls, dy → dscores` of `LambdaRankNdcg`.
    LambdaRankNdcgGradient = |_| Ok(Plain::new(infer_gradient, backward)), inputs: 4;
}

declare_operator! {
    LambdaRankNdcg, gradient: &[Input(0), Input(2), Output(1), OutputGrad(0)] => [0];
    LambdaRankNdcgGradient;
}

/// The most that the logistic loss of one pair can be.
const MAX_PAIR_LOSS: f32 = 100.0;

#[derive(Clone, Copy)]
struct Options {
    gap_as_loss: bool,
    exponential: bool,
    normalizes: bool,
}

/// The discount of each element, by its rank among `keys`.
fn discounts(keys: &[f32]) -> Vec<f32> {
    let mut order = Vec::from_iter(0..keys.len());
    order.sort_by(|&a, &b| keys[b].total_cmp(&keys[a]));
    let mut discounts = vec![0.0; keys.len()];
    for (rank, at) in order.into_iter().enumerate() {
        discounts[at] = (rank as f32 + 2.0).log2().recip();
    }
    discounts
}

impl Options {
    /// Adds up the pulls of one session, and gives its loss.
    fn session(self, scores: &[f32], relevance: &[f32], pulls: &mut [f32]) -> f32 {
        pulls.fill(0.0);
        if relevance.iter().map(|r| r.abs()).sum::<f32>() < 1e-6 {
            return 0.0;
        }
        let gains =
            Vec::from_iter(relevance.iter().map(|&r| if self.exponential { r.exp2() } else { r }));
        let best = dot(&gains, &discounts(relevance));
        let discounts = discounts(scores);
        let mut logistic = 0.0;
        for high in 0..scores.len() {
            for low in (0..scores.len()).filter(|&low| relevance[low] < relevance[high]) {
                let lambda =
                    ((discounts[high] - discounts[low]) * (gains[high] - gains[low])).abs();
                let lead = scores[high] - scores[low];
                let pull = lambda * sigmoid(-lead);
                pulls[high] -= pull;
                pulls[low] += pull;
                // A pair counts once from each side.
                logistic += 2.0 * lambda * (-log_sigmoid(lead)).min(MAX_PAIR_LOSS);
            }
        }
        let divisor = if self.normalizes { best.max(1e-5) } else { 1.0 };
        pulls.iter_mut().for_each(|pull| *pull /= divisor);
        let loss = if self.gap_as_loss { best - dot(&gains, &discounts) } else { logistic };
        loss / divisor
    }
}

fn lambda_rank(keys: &FuncConfig) -> Result<Plain> {
    let gap_as_loss = keys.get_or("use_ndcg_as_loss", false)?;
    let options = Options {
        gap_as_loss,
        exponential: keys.get_or("use_exp_gain", true)? || !gap_as_loss,
        normalizes: keys.get_or("use_idcg_normalization", true)?,
    };
    Ok(Plain::new(
        |inputs, outputs| {
            expect_vectors(&inputs[..2], inputs[0].dims::<1>()?[0])?;
            inputs[2].expect_dtype(&[DType::I32])?;
            outputs.set(0, DType::F32, &[inputs[2].len()]);
            outputs.set_like(1, &inputs[0]);
            Ok(())
        },
        move |inputs, outputs| {
            let [scores, relevance] = floats(inputs)?;
            let [y, pulls] = floats_mut(outputs)?;
            for (y, rows) in y.iter_mut().zip(segments(&inputs[2], scores.len())?) {
                let pulls = &mut pulls[rows.clone()];
                *y = options.session(&scores[rows.clone()], &relevance[rows], pulls);
            }
            Ok(())
        },
    ))
}

fn infer_gradient(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    inputs[0].expect_len(vector_len(&inputs[2], &[DType::F32])?)?;
    inputs[1].expect_dtype(&[DType::I32])?;
    expect_vectors(&inputs[3..], inputs[1].len())?;
    outputs.set_like(0, &inputs[2]);
    Ok(())
}

fn backward(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [pulls, dy] = floats(&inputs[2..])?;
    let [dscores] = floats_mut(outputs)?;
    for (dy, rows) in dy.iter().zip(segments(&inputs[1], pulls.len())?) {
        rows.for_each(|at| dscores[at] = dy * pulls[at]);
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known, vector};
    // The first session is ranked the wrong way round, and the second has nothing relevant.
    let inputs = [floats([1.0, 0.0, 5.0]), floats([0.0, 1.0, 0.0]), vector([2, 1])];
    let second = 3f64.log2().recip();
    let gap = (1.0 - second) / (2.0 + second);
    let pull = gap / (1.0 + (-1f64).exp());
    let pulls = [pull, -pull, 0.0];
    let backward = [floats([0.0; 3]), vector([2, 1]), floats([1.0, 2.0, 3.0]), floats([2.0, -1.0])];
    vec![
        known("LambdaRankNdcg", &inputs, [&[2.0 * gap * 1f64.exp().ln_1p(), 0.0], &pulls]),
        known("LambdaRankNdcg", &inputs, [&[gap, 0.0], &pulls]).key("use_ndcg_as_loss", true),
        known("LambdaRankNdcgGradient", &backward, [&[2.0, 4.0, -3.0]]),
    ]
});
