//! FTRL-Proximal, of "Ad Click Prediction: a View from the Trenches" (McMahan et al., 2013).

use super::prelude::*;
use crate::update::Operand::{Each, Floats, Gradient, Indices, Pairs};
use crate::update::{Operand, Row, Update, state_pairs};

const KEYS: [(&str, &str); 4] = [
    ("alpha", "The learning rate, unless that is an input. Default: 0.005."),
    ("beta", "Damps the first steps. Default: 1."),
    ("lambda1", "The weight of the L1 penalty. Default: 0.001."),
    ("lambda2", "The weight of the L2 penalty. Default: 0.001."),
];

register_signature! {
    /// `w, nz, g, alpha? → w, nz`: a step of FTRL-Proximal. `nz` holds two sums for each weight.
    Ftrl = |keys| elementwise(keys, &[Gradient, Floats(1)]),
        inputs: 3..=4, outputs: 2, keys: KEYS, pure: false, in_place: state_pairs(2);
    /// `w, nz, indices, g, alpha? → w, nz`: `Ftrl` of the rows that `indices` number, in order.
    SparseFtrl = |keys| elementwise(keys, &[Indices, Gradient, Floats(1)]),
        inputs: 4..=5, outputs: 2, keys: KEYS, pure: false, in_place: state_pairs(2);
    /// `Ftrl` with a group lasso, which sets whole columns of `w` to zero.
    GFtrl = by_columns, inputs: 3..=4, outputs: 2, keys: KEYS, pure: false, in_place: state_pairs(2);
}

declare_operator! {
    Ftrl;
    SparseFtrl;
    GFtrl;
}

#[derive(Clone, Copy)]
struct Rule {
    alpha: Option<f32>,
    beta: f32,
    lambda1: f32,
    lambda2: f32,
}

impl Rule {
    fn new(keys: &FuncConfig) -> Result<Self> {
        Ok(Self {
            alpha: keys.find("alpha")?,
            beta: keys.get_or("beta", 1.0)?,
            lambda1: keys.get_or("lambda1", 0.001)?,
            lambda2: keys.get_or("lambda2", 0.001)?,
        })
    }

    fn rate(self, input: Option<&BufferArg>) -> Result<f32> {
        ensure!(input.is_none() || self.alpha.is_none(), "`alpha` is both a key and an input");
        input.map_or(Ok(self.alpha.unwrap_or(0.005)), number)
    }

    /// The weight for the sums `n` and `z`, in a group whose `z` have this root mean square.
    fn weight(self, rate: f32, [n, z]: [f32; 2], magnitude: f32) -> f32 {
        if magnitude <= self.lambda1 {
            return 0.0;
        }
        (self.lambda1 * (z / magnitude) - z) / ((self.beta + n.sqrt()) / rate + self.lambda2)
    }
}

fn accumulate([n, z]: &mut [f32; 2], w: f32, g: f32, rate: f32) {
    let before = n.sqrt();
    *n += g * g;
    *z += g - (n.sqrt() - before) / rate * w;
}

fn elementwise(keys: &FuncConfig, others: &[Operand]) -> Result<Update> {
    let rule = Rule::new(keys)?;
    let gradient = others.len();
    Ok(Update::new(&[Each, Pairs], others, move |rows, inputs, outputs| {
        let rate = rule.rate(inputs.get(gradient + 1))?;
        let g = inputs[gradient].data::<f32>()?;
        let [w, sums] = floats_mut(outputs)?;
        let sums = sums.as_chunks_mut().0;
        for (at, from) in rows.flat_map(Row::elements) {
            accumulate(&mut sums[at], w[at], g[from], rate);
            w[at] = rule.weight(rate, sums[at], sums[at][1].abs());
        }
        Ok(())
    }))
}

fn by_columns(keys: &FuncConfig) -> Result<Update> {
    let rule = Rule::new(keys)?;
    Ok(Update::new(&[Each, Pairs], &[Gradient, Floats(1)], move |_, inputs, outputs| {
        let rate = rule.rate(inputs.get(3))?;
        let [rows, columns] = rows_and_width(&inputs[2])?;
        let g = inputs[2].data::<f32>()?;
        let [w, sums] = floats_mut(outputs)?;
        let sums = sums.as_chunks_mut().0;
        for column in 0..columns.min(g.len()) {
            let group = (column..g.len()).step_by(columns);
            group.clone().for_each(|at| accumulate(&mut sums[at], w[at], g[at], rate));
            let squares: f32 = group.clone().map(|at| sums[at][1].powi(2)).sum();
            let magnitude = (squares / rows as f32).sqrt();
            group.for_each(|at| w[at] = rule.weight(rate, sums[at], magnitude));
        }
        Ok(())
    }))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{floats, known, vector};
    let state = [floats([2.0, 1.0]), floats([9.0, 5.0, 0.0, 0.5])];
    let inputs = |others: &[_]| [&state[..], others].concat();
    let dense = inputs(&[floats([4.0, 0.0])]);
    let sparse = inputs(&[vector([0]), floats([4.0]), floats([1.0])]);
    let sums = [25.0, 5.0, 0.0, 0.5];
    // The one column has a root mean square of √12.625.
    let shrunk = 1.0 / 12.625f64.sqrt() - 1.0;
    let all = [
        known("Ftrl", &dense, [&[-0.5, 0.0], &sums]).key("alpha", 1.0),
        known("SparseFtrl", &sparse, [&[-0.5, 1.0], &sums]),
        known("GFtrl", &dense, [&[shrunk * 5.0 / 8.0, shrunk * 0.5 / 3.0], &sums])
            .key("alpha", 1.0),
    ];
    all.map(|case| case.key("lambda1", 1.0).key("lambda2", 2.0)).into()
});
