//! "YellowFin and the Art of Momentum Tuning" (Zhang and Mitliagkas, 2017).
//!
//! Each step is one of momentum SGD. It then estimates the range of curvatures, the variance of the
//! gradient and the distance to the optimum, and tunes the momentum and the rate from those.

use super::prelude::*;
use crate::keys::count;
use crate::update::Operand::{Each, Floats, Gradient, Iteration};
use crate::update::{Update, average, state_pairs};

register_signature! {
    /// `w, m, rate, momentum, window, g_mean, g2_mean, scalars, g, iteration →` the first eight:
    /// momentum SGD that tunes its own rate and momentum. Iterations count from 1.
    YellowFin = yellow_fin, inputs: 10, outputs: 8, pure: false, in_place: state_pairs(8), keys: [
        ("beta", "The share of each running average that is kept. Default: 0.999."),
        ("curv_win_width", "The steps over which curvatures are compared. Default: 20."),
        ("epsilon", "The least value of each estimate. Default: 1e-6."),
        ("nesterov", "Whether to look one step ahead. Default: no."),
        ("zero_debias", "Corrects the averages for their start at zero. Default: yes."),
    ];
}

declare_operator! {
    YellowFin;
}

fn yellow_fin(keys: &FuncConfig) -> Result<Update> {
    let beta: f32 = keys.get_or("beta", 0.999)?;
    let width = count(keys, "curv_win_width", 20)?;
    let epsilon: f32 = keys.get_or("epsilon", 1e-6)?;
    let nesterov = keys.get_or("nesterov", false)?;
    let debiases = keys.get_or("zero_debias", true)?;
    let state = [Each, Each, Floats(1), Floats(1), Floats(width), Each, Each, Floats(5)];
    Ok(Update::new(&state, &[Gradient, Iteration], move |_, inputs, outputs| {
        let g = inputs[8].data::<f32>()?;
        let Ok(step @ 1..) = usize::try_from(inputs[9].data::<i64>()?[0]) else {
            return Err(inputs[9].error(anyhow!("expected an iteration of at least 1")));
        };
        let [w, m, rate, momentum, window, g_mean, g2_mean, scalars] = floats_mut(outputs)?;
        let debias = if debiases { (1.0 - beta.powf(step as f32)).recip() } else { 1.0 };
        let estimate = |past: &mut f32, latest| debias * average(beta, past, latest);
        for (at, &g) in g.iter().enumerate() {
            m[at] = momentum[0] * m[at] + rate[0] * g;
            w[at] -= if nesterov { momentum[0] * m[at] + rate[0] * g } else { m[at] };
            average(beta, &mut g_mean[at], g);
            average(beta, &mut g2_mean[at], g * g);
        }

        let [norm, square, log_least, log_most, distance] = scalars else { unreachable!() };
        let latest_square = dot(g, g).max(epsilon);
        average(beta, norm, latest_square.sqrt());
        let variance = estimate(square, latest_square) - debias * debias * dot(g_mean, g_mean);
        window[(step - 1) % width] = latest_square.ln();
        let seen = window.iter().copied().take(step);
        let least = estimate(log_least, seen.clone().fold(f32::MAX, f32::min)).exp().max(epsilon);
        let most = estimate(log_most, seen.fold(f32::MIN, f32::max)).exp().max(epsilon);
        let distance = estimate(distance, *norm / *square);
        if step > 1 {
            let tuned = best_momentum([least, most], variance.max(epsilon), distance);
            average(beta, &mut momentum[0], tuned);
            average(beta, &mut rate[0], (1.0 - tuned.sqrt()).powi(2) / least);
        }
        Ok(())
    }))
}

/// The paper's cubic, solved by Vieta's substitution, and no less than the curvatures need.
fn best_momentum([least, most]: [f32; 2], variance: f32, distance: f32) -> f32 {
    let p = (distance * least).powi(2) / (2.0 * variance);
    let w = ((-(p * p + 4.0 / 27.0 * p.powi(3)).sqrt() - p) / 2.0).cbrt();
    let root = w - p / (3.0 * w) + 1.0;
    let condition = (most / least).sqrt();
    root.powi(2).max(((condition - 1.0) / (condition + 1.0)).powi(2))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known, vector};
    let inputs = [
        floats([1.0, 2.0]),
        floats([0.5, -0.5]),
        floats([0.1]),
        floats([0.5]),
        floats([0.25, 0.0]),
        floats([0.5, -0.25]),
        floats([0.5, 0.125]),
        floats([0.5, 0.625, 0.125, 0.125, 0.5]),
        floats([1.0, 2.0]),
        vector([2i64]),
    ];
    let expected: [&[f64]; 8] = [
        &[0.65, 2.05],
        &[0.35, -0.05],
        &[0.14864],
        &[0.37336],
        &[0.25, 1.60944],
        &[0.75, 0.875],
        &[0.75, 2.0625],
        &[1.36803, 2.8125, 0.1875, 0.86722, 0.49321],
    ];
    vec![known("YellowFin", &inputs, expected).key("beta", 0.5).key("curv_win_width", 2)]
});
