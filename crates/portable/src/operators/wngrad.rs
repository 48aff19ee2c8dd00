//! "WNGrad: Learn the Learning Rate in Gradient Descent" (Wu, Ward and Bottou, 2018).

use doppio_signatures::optimizer::{EPSILON, epsilon};

use super::prelude::*;
use crate::update::Operand::{Each, Floats, Gradient, Indices};
use crate::update::{Operand, Row, Update, state_pairs};

register_signature! {
    /// `w, b, g, rate → w, b[, effective rate, step]`: `w += rate g / (b + epsilon)`, and then
    /// `b += |g|² / (b + epsilon)`.
    Wngrad = |keys| Ok(wngrad(keys, &[Gradient, Floats(1)])?.reporting(&[1, 2])),
        inputs: 4, outputs: 2..=4, keys: [EPSILON], pure: false, in_place: state_pairs(2);
    /// `w, b, indices, g, rate → w, b`: `Wngrad` of the rows that `indices` number, with
    /// `b += |g|² / b`.
    SparseWngrad = |keys| wngrad(keys, &[Indices, Gradient, Floats(1)]),
        inputs: 5, outputs: 2, keys: [EPSILON], pure: false, in_place: state_pairs(2);
}

declare_operator! {
    Wngrad;
    SparseWngrad;
}

fn wngrad(keys: &FuncConfig, others: &[Operand]) -> Result<Update> {
    let epsilon = epsilon(keys)?;
    let growth_epsilon = if others.contains(&Indices) { 0.0 } else { epsilon };
    Ok(Update::new(&[Each, Floats(1)], others, move |rows, inputs, outputs| {
        let [g, rate] = floats(&inputs[inputs.len() - 2..])?;
        let [w, b, effective_rate, step] = floats_mut(outputs)?;
        let rate = rate[0] / (b[0] + epsilon);
        rows.flat_map(Row::elements).for_each(|(at, from)| w[at] += rate * g[from]);
        if !g.is_empty() {
            b[0] += dot(g, g) / (b[0] + growth_epsilon);
        }
        effective_rate.fill(rate);
        step.iter_mut().zip(g).for_each(|(step, g)| *step = rate * g);
        Ok(())
    }))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known, vector};
    let dense = [floats([1.0, 1.0]), floats([3.0]), floats([2.0, 4.0]), floats([2.0])];
    let sparse = [floats([1.0, 1.0]), floats([3.0]), vector([1]), floats([6.0]), floats([2.0])];
    vec![
        known("Wngrad", &dense, [&[2.0, 3.0], &[8.0], &[0.5], &[1.0, 2.0]]).key("epsilon", 1.0),
        known("SparseWngrad", &sparse, [&[1.0, 4.0], &[15.0]]).key("epsilon", 1.0),
    ]
});
