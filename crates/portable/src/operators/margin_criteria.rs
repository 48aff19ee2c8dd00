//! Hinge losses of pairs that are labelled 1 or -1.

use super::prelude::*;

const RANKING: [(&str, &str); 1] = [("margin", "The lead that costs nothing. Default: 1.")];
const COSINE: [(&str, &str); 1] = [("margin", "The similarity that costs nothing. Default: 0.")];

register_signature! {
    /// `a, b, labels → y`: `max(0, margin - label (a - b))`, with `int32` labels.
    MarginRankingCriterion = ranking, inputs: 3, keys: RANKING;
    /// `a, b, labels, dy → da, db` of `MarginRankingCriterion`.
    MarginRankingCriterionGradient = ranking_gradient, inputs: 4, outputs: 2, keys: RANKING;
    /// `s, labels → y`: `1 - s` where the `int32` label is 1, and otherwise `max(0, s - margin)`.
    CosineEmbeddingCriterion = cosine, inputs: 2, keys: COSINE;
    /// `s, labels, dy → ds` of `CosineEmbeddingCriterion`.
    CosineEmbeddingCriterionGradient = cosine_gradient, inputs: 3, keys: COSINE;
}

declare_operator! {
    MarginRankingCriterion, gradient: &[Input(0), Input(1), Input(2), OutputGrad(0)] => [0, 1];
    MarginRankingCriterionGradient;
    CosineEmbeddingCriterion, gradient: &[Input(0), Input(1), OutputGrad(0)] => [0];
    CosineEmbeddingCriterionGradient;
}

/// The rule for inputs of one length, of which number `labels` holds integers.
fn labelled_by(labels: usize) -> impl Fn(&[BufferArg], &mut OutputSpecs) -> Result<()> {
    move |inputs, outputs| {
        for (index, input) in inputs.iter().enumerate() {
            input.expect_dtype(&[if index == labels { DType::I32 } else { DType::F32 }])?;
            input.expect_len(inputs[0].len())?;
            outputs.set_like(index, input);
        }
        Ok(())
    }
}

fn ranking(keys: &FuncConfig) -> Result<Plain> {
    let margin: f32 = keys.get_or("margin", 1.0)?;
    Ok(Plain::new(labelled_by(2), move |inputs, outputs| {
        let [a, b] = floats(inputs)?;
        let [y] = floats_mut(outputs)?;
        for (at, &label) in inputs[2].data::<i32>()?.iter().enumerate() {
            y[at] = (margin - label as f32 * (a[at] - b[at])).clamp(0.0, f32::INFINITY);
        }
        Ok(())
    }))
}

fn ranking_gradient(keys: &FuncConfig) -> Result<Plain> {
    let margin: f32 = keys.get_or("margin", 1.0)?;
    Ok(Plain::new(labelled_by(2), move |inputs, outputs| {
        let [a, b] = floats(inputs)?;
        let dy = inputs[3].data::<f32>()?;
        let [da, db] = floats_mut(outputs)?;
        for (at, &label) in inputs[2].data::<i32>()?.iter().enumerate() {
            let label = label as f32;
            db[at] = if label * (a[at] - b[at]) > margin { 0.0 } else { label * dy[at] };
            da[at] = -db[at];
        }
        Ok(())
    }))
}

fn cosine(keys: &FuncConfig) -> Result<Plain> {
    let margin: f32 = keys.get_or("margin", 0.0)?;
    Ok(Plain::new(labelled_by(1), move |inputs, outputs| {
        let [s] = floats(inputs)?;
        let [y] = floats_mut(outputs)?;
        for (at, &label) in inputs[1].data::<i32>()?.iter().enumerate() {
            y[at] = if label == 1 { 1.0 - s[at] } else { (s[at] - margin).max(0.0) };
        }
        Ok(())
    }))
}

fn cosine_gradient(keys: &FuncConfig) -> Result<Plain> {
    let margin: f32 = keys.get_or("margin", 0.0)?;
    Ok(Plain::new(labelled_by(1), move |inputs, outputs| {
        let [s] = floats(inputs)?;
        let dy = inputs[2].data::<f32>()?;
        let [ds] = floats_mut(outputs)?;
        for (at, &label) in inputs[1].data::<i32>()?.iter().enumerate() {
            ds[at] = dy[at] * if label == 1 { -1.0 } else { f32::from(s[at] >= margin) };
        }
        Ok(())
    }))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let s = cases::floats([0.9, 0.1, 0.9, 0.1]);
    let labels = cases::vector([1, 1, -1, -1]);
    let pairs = [s.clone(), cases::floats([0.2, 0.3, 0.4, 0.8]), labels.clone()];
    let hinge = |x: f64| x.max(0.0);
    let ranking = cases::case("MarginRankingCriterion", &pairs, move |x| {
        (0.25 - &x[2] * (&x[0] - &x[1])).mapv(hinge)
    });
    let cosine = cases::case("CosineEmbeddingCriterion", &[s, labels], move |x| {
        ((1.0 + &x[1]) * (1.0 - &x[0]) + (1.0 - &x[1]) * (&x[0] - 0.25).mapv(hinge)) / 2.0
    });
    vec![ranking.key("margin", 0.25), cosine.key("margin", 0.25)]
});
