//! The Jensen-Shannon divergence between two probabilities of one event.

use super::prelude::*;

register_signature! {
    /// `p, target → y`: the Jensen-Shannon divergence between each pair of probabilities.
    BernoulliJSD = |_| Ok(Plain::new(like(0), forward)), inputs: 2;
    /// `dy, p, target → dp` of `BernoulliJSD`.
    BernoulliJSDGradient = |_| Ok(Plain::new(like(1), backward)), inputs: 3;
}

declare_operator! {
    BernoulliJSD, gradient: &[OutputGrad(0), Input(0), Input(1)] => [0];
    BernoulliJSDGradient;
}

/// Probabilities nearer than this to 0 or 1 count as certain.
const MARGIN: f64 = 1e-20;

fn like(p: usize) -> impl Fn(&[BufferArg], &mut OutputSpecs) -> Result<()> {
    move |inputs, outputs| {
        expect_vectors(inputs, inputs[p].len())?;
        outputs.set_like(0, &inputs[p]);
        Ok(())
    }
}

fn entropy(p: f64) -> f64 {
    let q = 1.0 - p;
    if p < MARGIN || q < MARGIN { 0.0 } else { -p * p.ln() - q * q.ln() }
}

fn logit(p: f64) -> f64 {
    (p.max(MARGIN) / (1.0 - p).max(MARGIN)).ln()
}

fn forward(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [p, target] = floats(inputs)?;
    for (at, y) in outputs[0].data_mut::<f32>()?.iter_mut().enumerate() {
        let [p, q] = [p[at], target[at]].map(f64::from);
        *y = (entropy(p.midpoint(q)) - entropy(p).midpoint(entropy(q))) as f32;
    }
    Ok(())
}

fn backward(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [dy, p, target] = floats(inputs)?;
    for (at, dp) in outputs[0].data_mut::<f32>()?.iter_mut().enumerate() {
        let [p, q] = [p[at], target[at]].map(f64::from);
        *dp = dy[at] * (logit(p) - logit(p.midpoint(q))) as f32 / 2.0;
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::ArrayD;
    let inputs = [cases::floats([0.2, 0.5, 0.9]), cases::floats([0.7, 0.5, 0.1])];
    vec![cases::case("BernoulliJSD", &inputs, |inputs| {
        let middle = (&inputs[0] + &inputs[1]) / 2.0;
        let from = |p: &ArrayD<f64>| {
            p * (p / &middle).ln() + (1.0f64 - p) * ((1.0f64 - p) / (1.0f64 - &middle)).ln()
        };
        inputs.iter().fold(&middle * 0.0, |sum, p| sum + from(p) / 2.0)
    })]
});
