//! Relatives of Adam, which all keep an average `m` of the gradient and a measure `v` of its square.

use doppio_signatures::optimizer::{EPSILON, Method, betas, epsilon};

use super::prelude::*;
use crate::update::Operand::{Each, Floats, Gradient, Indices, Iteration, PerRow};
use crate::update::{Operand, Update, average, state_pairs, step_number};

const SPARSE: &[Operand] = &[Indices, Gradient, Floats(1), Iteration];

register_signature! {
    /// `w, m, v, g, rate, iteration → w, m, v`: `m` averages `g`, `v` grows by `g²`, and
    /// `w += rate (m / (√v + epsilon) + weight_decay w)`.
    DecayAdagrad = decay_adagrad, inputs: 6, outputs: 3, pure: false, in_place: state_pairs(3),
        keys: [
            Method::ADAM_KEYS[0],
            EPSILON,
            ("weight_decay", "The multiple of `w` in the step. Default: 0."),
            ("bias_correction_first", "Corrects `m` for its start at zero. Default: yes."),
        ];
    /// `w, m, v, indices, g, rate, iteration → w, m, v[, step]`: `SparseAdam` with one second moment
    /// for each row, which averages the mean of that row's `g²`.
    RowWiseSparseAdam = row_wise, inputs: 7, outputs: 3..=4, pure: false, in_place: state_pairs(3),
        keys: &Method::ADAM_KEYS[..3];
    /// `w, m, v, last_seen, indices, g, rate, iteration → w, m, v, last_seen`: `SparseAdam` that
    /// makes up for the steps in which a row was not seen, and does not correct its start.
    SmartDecaySparseAdam = smart_decay, inputs: 8, outputs: 4, pure: false,
        in_place: state_pairs(4), keys: &Method::ADAM_KEYS[..3];
}

declare_operator! {
    DecayAdagrad;
    RowWiseSparseAdam;
    SmartDecaySparseAdam;
}

fn decay_adagrad(keys: &FuncConfig) -> Result<Update> {
    let [beta1, _] = betas(keys)?;
    let epsilon = epsilon(keys)?;
    let weight_decay: f32 = keys.get_or("weight_decay", 0.0)?;
    let corrects = keys.get_or("bias_correction_first", true)?;
    Ok(Update::new(&[Each; 3], &SPARSE[1..], move |_, inputs, outputs| {
        let [g, rate] = floats(&inputs[3..])?;
        let [w, m, v] = floats_mut(outputs)?;
        let filled = if corrects { 1.0 - beta1.powf(step_number(&inputs[5])? as f32) } else { 1.0 };
        for (at, &g) in g.iter().enumerate() {
            v[at] += g * g;
            let step = average(beta1, &mut m[at], g) / filled / (v[at].sqrt() + epsilon);
            w[at] += rate[0] * (step + weight_decay * w[at]);
        }
        Ok(())
    }))
}

fn row_wise(keys: &FuncConfig) -> Result<Update> {
    let [beta1, beta2] = betas(keys)?;
    let epsilon = epsilon(keys)?;
    let state = [Each, Each, PerRow(DType::F32)];
    let update = Update::new(&state, SPARSE, move |rows, inputs, outputs| {
        let [g, rate] = floats(&inputs[4..])?;
        let [w, m, v, steps] = floats_mut(outputs)?;
        let (correction, _) = Method::adam_correction([beta1, beta2], false, inputs[6].data()?[0]);
        for row in rows {
            let own = &g[row.gradient.clone()];
            let square = average(beta2, &mut v[row.index], dot(own, own) / own.len().max(1) as f32);
            let factor = correction / (square.sqrt() + epsilon);
            for (at, from) in row.elements() {
                let step = factor * average(beta1, &mut m[at], g[from]);
                w[at] += rate[0] * step;
                if let Some(reported) = steps.get_mut(from) {
                    *reported = step;
                }
            }
        }
        Ok(())
    });
    Ok(update.reporting(&[4]))
}

fn smart_decay(keys: &FuncConfig) -> Result<Update> {
    let [beta1, beta2] = betas(keys)?;
    let epsilon = epsilon(keys)?;
    let state = [Each, Each, Each, PerRow(DType::I64)];
    Ok(Update::new(&state, SPARSE, move |rows, inputs, outputs| {
        let [g, rate] = floats(&inputs[5..])?;
        let now = step_number(&inputs[7])?;
        let (moments, last_seen) = outputs.split_at_mut(3);
        let [w, m, v] = floats_mut(moments)?;
        let last_seen = last_seen[0].data_mut::<i64>()?;
        for row in rows {
            let gap = now.saturating_sub(std::mem::replace(&mut last_seen[row.index], now)) as f32;
            // The sum of what was left of `m` in each step that the row missed.
            let missed = if gap > 1.0 { (beta1 - beta1.powf(gap)) / (1.0 - beta1) } else { 0.0 };
            let [kept1, kept2] = [beta1, beta2].map(|beta| beta.powf(gap));
            for (at, from) in row.elements() {
                let catch_up = missed * m[at];
                m[at] = kept1 * m[at] + (1.0 - beta1) * g[from];
                v[at] = kept2 * v[at] + (1.0 - beta2) * g[from] * g[from];
                w[at] += rate[0] * (m[at] + catch_up) / (v[at].sqrt() + epsilon);
            }
        }
        Ok(())
    }))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known, matrix, vector};
    let start = [floats([2.0]), floats([1.0]), floats([7.0]), floats([3.0]), floats([1.0])];
    let decayed = [&start[..], &[vector([0i64])]].concat();
    let pairs = matrix([[1.0f32, 1.0]]);
    let step = [vector([0]), matrix([[1.0f32, 7.0]]), floats([1.0]), vector([0i64])];
    let rows = [&[pairs.clone(), pairs, floats([13.0])][..], &step].concat();
    let state = [floats([0.0]), floats([8.0]), floats([16.0 / 0.5625]), vector([1i64])];
    let late = [&state[..], &[vector([0]), floats([6.0]), floats([1.0]), vector([2i64])]].concat();
    let all = [
        known("DecayAdagrad", &decayed, [&[4.0], &[2.0], &[16.0]]).key("weight_decay", 0.5),
        known("RowWiseSparseAdam", &rows, [&[1.25, 2.0], &[1.0, 4.0], &[16.0], &[0.25, 1.0]]),
        known("SmartDecaySparseAdam", &late, [&[1.8], &[5.0], &[25.0], &[3.0]]),
    ];
    all.map(|case| case.key("beta1", 0.5).key("beta2", 0.75).key("epsilon", 0.0)).into()
});
