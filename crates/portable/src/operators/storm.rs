//! STORM, of "Momentum-Based Variance Reduction in Non-Convex SGD" (Cutkosky and Orabona, 2019).

use super::prelude::*;
use crate::update::Operand::{Each, Floats, Gradient, Indices};
use crate::update::{Operand, Row, Update, average, state_pairs};

const KEYS: [(&str, &str); 2] = [
    ("momentum", "Times the squared rate, this is the share of `g` in `m`. Default: 10."),
    ("beta", "Damps the first steps. Default: 0.1."),
];

register_signature! {
    /// `w, m, squares, g, rate → w, m, squares`: `squares` grows by `|g|²`, `m` averages `g`, and
    /// `w += rate m / ∛(beta + squares)`.
    Storm = |keys| storm(keys, &[Gradient, Floats(1)]),
        inputs: 5, outputs: 3, keys: KEYS, pure: false, in_place: state_pairs(3);
    /// `w, m, squares, g, indices, rate → w, m, squares`: `Storm` of the rows that `indices` number.
    SparseStorm = |keys| storm(keys, &[Gradient, Indices, Floats(1)]),
        inputs: 6, outputs: 3, keys: KEYS, pure: false, in_place: state_pairs(3);
}

declare_operator! {
    Storm;
    SparseStorm;
}

fn storm(keys: &FuncConfig, others: &[Operand]) -> Result<Update> {
    let momentum: f32 = keys.get_or("momentum", 10.0)?;
    let beta: f32 = keys.get_or("beta", 0.1)?;
    Ok(Update::new(&[Each, Each, Floats(1)], others, move |rows, inputs, outputs| {
        let g = inputs[3].data::<f32>()?;
        let [w, m, squares] = floats_mut(outputs)?;
        squares[0] += dot(g, g);
        let rate = number(&inputs[inputs.len() - 1])? * (beta + squares[0]).powf(-1.0 / 3.0);
        for (at, from) in rows.flat_map(Row::elements) {
            w[at] += rate * average(1.0 - momentum * rate * rate, &mut m[at], g[from]);
        }
        Ok(())
    }))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known, vector};
    let state = [floats([1.0, 1.0]), floats([4.0, 4.0]), floats([3.0])];
    let dense = [&state[..], &[floats([0.0, 2.0]), floats([1.0])]].concat();
    let sparse = [&state[..], &[floats([2.0]), vector([1]), floats([1.0])]].concat();
    let all = [
        known("Storm", &dense, [&[2.5, 2.75], &[3.0, 3.5], &[7.0]]),
        known("SparseStorm", &sparse, [&[1.0, 2.75], &[4.0, 3.5], &[7.0]]),
    ];
    all.map(|case| case.key("momentum", 1.0).key("beta", 1.0)).into()
});
