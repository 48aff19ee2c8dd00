//! Learning rates that follow from the gradient.

use super::prelude::*;

register_signature! {
    /// `w, g, weight_decay, trust, max → rate`: the factor of "Large Batch Training of Convolutional
    /// Networks" (You et al., 2017), `trust / (|g| / |w| + weight_decay + offset)`, up to `max`.
    Lars = lars, inputs: 5, keys: [
        ("offset", "Keeps the divisor from zero. Default: 0.5."),
        ("lr_min", "The least result. Default: 0.02."),
    ];
    /// `rate, g, step → rate`: one step of gradient descent on the rate itself, by how well the
    /// gradient agrees with the last step.
    LearningRateAdaption = adaption, inputs: 3, in_place: [(0, 0)], keys: [
        ("lr_alpha", "The rate of that descent. Default: 0.01."),
        ("normalized_lr_adaption", "Scales by their cosine, not their product. Default: yes."),
    ];
}

declare_operator! {
    Lars;
    LearningRateAdaption, stops_gradient: true;
}

fn norm(x: &[f32]) -> f32 {
    dot(x, x).sqrt()
}

fn lars(keys: &FuncConfig) -> Result<Plain> {
    let offset: f32 = keys.get_or("offset", 0.5)?;
    let min: f32 = keys.get_or("lr_min", 0.02)?;
    ensure!(offset >= 0.0 && min >= 0.0, "`offset` and `lr_min` must not be negative");
    Ok(Plain::new(
        |inputs, outputs| {
            expect_vectors(&inputs[..2], inputs[0].len())?;
            expect_vectors(&inputs[2..], 1)?;
            outputs.set(0, DType::F32, &[1]);
            Ok(())
        },
        move |inputs, outputs| {
            let [w, g, decay, trust, max] = floats(inputs)?;
            let size = norm(w);
            let rate =
                if size > 0.0 { trust[0] / (norm(g) / size + decay[0] + offset) } else { 1.0 };
            outputs[0].data_mut()?[0] = rate.min(max[0]).max(min);
            Ok(())
        },
    ))
}

fn adaption(keys: &FuncConfig) -> Result<Plain> {
    const MIN_NORM: f32 = 1e-12;
    let alpha: f32 = keys.get_or("lr_alpha", 0.01)?;
    let normalizes = keys.get_or("normalized_lr_adaption", true)?;
    Ok(Plain::new(
        |inputs, outputs| {
            expect_vectors(&inputs[..1], 1)?;
            expect_vectors(&inputs[1..], inputs[1].len())?;
            outputs.set_like(0, &inputs[0]);
            Ok(())
        },
        move |inputs, outputs| {
            let [rate, g, step] = floats(inputs)?;
            let mut change = alpha * dot(g, step);
            if normalizes {
                change *= rate[0] / (norm(g).max(MIN_NORM) * norm(step).max(MIN_NORM));
            }
            outputs[0].data_mut()?[0] = rate[0] - change;
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known};
    let lars = |w| [floats(w), floats([6.0, 8.0]), floats([1.5]), floats([2.0]), floats([0.75])];
    let inputs = [floats([2.0]), floats([3.0, 4.0]), floats([5.0, 0.0])];
    vec![
        known("Lars", &lars([3.0, 4.0]), [&[0.5]]),
        known("Lars", &lars([0.0, 0.0]), [&[0.75]]),
        known("LearningRateAdaption", &inputs, [&[1.988]]),
        known("LearningRateAdaption", &inputs, [&[1.85]]).key("normalized_lr_adaption", false),
    ]
});
