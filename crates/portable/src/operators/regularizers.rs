//! Changes to a parameter that follow a step of its optimizer.

use doppio_tensor::{Scalar, f16};

use super::prelude::*;
use crate::update::Operand::{Each, Halves, Indices, Iteration, Unused};
use crate::update::{Operand, Update, step_number};

const NORM_KEYS: [(&str, &str); 2] = [
    ("norm", "The length. Default: 1."),
    ("use_max_norm", "Leaves shorter rows as they are. Default: yes."),
];

register_signature! {
    /// `w, indices, g? → w`: scales the rows that `indices` number to one length. `g` is not read.
    SparseNormalize = |keys| normalize(keys, Each, |x: f32| x),
        inputs: 2..=3, keys: NORM_KEYS, pure: false, in_place: [(0, 0)];
    /// `SparseNormalize` of `float16`.
    Float16SparseNormalize = |keys| normalize(keys, Halves, f16::from_f32),
        inputs: 2..=3, keys: NORM_KEYS, pure: false, in_place: [(0, 0)];
    /// `w, indices, g? → w`: shrinks the rows that `indices` number. `g` is not read.
    SparseLpRegularizer = shrink, inputs: 2..=3, pure: false, in_place: [(0, 0)], keys: [
        ("p", "1 moves each element towards zero by `reg_lambda`, and 2 by that share. Default: 2."),
        ("reg_lambda", "A number between 0 and 1. Default: 1e-5."),
    ];
    /// `w, indices?, g? → w`: clips all elements, or the rows that `indices` number. `g` is not read.
    EnsureClipped = clip, inputs: 1..=3, pure: false, in_place: [(0, 0)],
        keys: [("min", "The lower limit. Default: none."), ("max", "The upper limit. Default: none.")];
    /// `w, iteration → w`: multiplies by `scale` once in so many steps.
    WeightScale = scale, inputs: 2, pure: false, in_place: [(0, 0)], keys: [
        ("scale", "The factor. Default: 1."),
        ("stepsize", "The number of steps. Default: never."),
        ("upper_bound_iter", "The step from which nothing changes. Default: none."),
    ];
}

declare_operator! {
    SparseNormalize;
    Float16SparseNormalize;
    SparseLpRegularizer;
    EnsureClipped;
    WeightScale;
}

fn normalize<T: Scalar + Into<f32>>(
    keys: &FuncConfig,
    parameter: Operand,
    round: fn(f32) -> T,
) -> Result<Update> {
    const MIN_LENGTH: f32 = 1e-12;
    let norm: f32 = keys.get_or("norm", 1.0)?;
    let only_shortens = keys.get_or("use_max_norm", true)?;
    ensure!(norm >= 0.0, "`norm` must not be negative, found {norm}");
    Ok(Update::new(&[parameter], &[Indices, Unused], move |rows, _, outputs| {
        let w = outputs[0].data_mut::<T>()?;
        for row in rows {
            let row = &mut w[row.state];
            let length = row.iter().map(|&x| f32::powi(x.into(), 2)).sum::<f32>().sqrt();
            if length > norm || !only_shortens {
                let factor = norm / (length + MIN_LENGTH);
                row.iter_mut().for_each(|x| *x = round(factor * Into::<f32>::into(*x)));
            }
        }
        Ok(())
    }))
}

fn each_element(change: impl Fn(f32) -> f32 + Send + 'static) -> Update {
    Update::new(&[Each], &[Indices, Unused], move |rows, _, outputs| {
        let [w] = floats_mut(outputs)?;
        rows.flat_map(|row| row.state).for_each(|at| w[at] = change(w[at]));
        Ok(())
    })
}

fn shrink(keys: &FuncConfig) -> Result<Update> {
    let lambda: f32 = keys.get_or("reg_lambda", 1e-5)?;
    ensure!(0.0 < lambda && lambda < 1.0, "`reg_lambda` must be between 0 and 1, found {lambda}");
    match keys.get_or("p", 2.0f32)? {
        1.0 => Ok(each_element(move |x| x - x.clamp(-lambda, lambda))),
        2.0 => Ok(each_element(move |x| x * (1.0 - lambda))),
        p => bail!("`p`: expected 1 or 2, found {p}"),
    }
}

fn clip(keys: &FuncConfig) -> Result<Update> {
    let min = keys.get_or("min", f32::MIN)?;
    let max = keys.get_or("max", f32::MAX)?;
    Ok(each_element(move |x| if x.is_nan() { x } else { x.max(min).min(max) }))
}

fn scale(keys: &FuncConfig) -> Result<Update> {
    let factor: f32 = keys.get_or("scale", 1.0)?;
    let period = keys.get_or("stepsize", i64::MAX)?;
    let end = keys.get_or("upper_bound_iter", i64::MAX)?;
    ensure!(period > 0, "`stepsize` must be positive, found {period}");
    Ok(Update::new(&[Each], &[Iteration], move |_, inputs, outputs| {
        let step = step_number(&inputs[1])?;
        if step % period == 0 && step < end {
            outputs[0].data_mut::<f32>()?.iter_mut().for_each(|w| *w *= factor);
        }
        Ok(())
    }))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{converted, floats, known, matrix, vector};
    let w = matrix([[3.0f32, -4.0], [0.25, 0.0], [6.0, 8.0]]);
    let halves = [converted(&w, DType::F16, |x| x), vector([0, 1])];
    let rows = [w, vector([0i64, 1])];
    let scaled = |finished: i64, expected| {
        let case = known("WeightScale", &[floats([4.0]), vector([finished])], [&[expected]]);
        case.key("scale", 0.5).key("stepsize", 2).key("upper_bound_iter", 4)
    };
    let shrunk = |p, expected: [f64; 6]| {
        known("SparseLpRegularizer", &rows, [&expected]).key("p", p).key("reg_lambda", 0.5)
    };
    vec![
        known("SparseNormalize", &rows, [&[0.6, -0.8, 0.25, 0.0, 6.0, 8.0]]),
        known("Float16SparseNormalize", &halves, [&[0.6, -0.8, 1.0, 0.0, 6.0, 8.0]])
            .key("use_max_norm", false),
        shrunk(1, [2.5, -3.5, 0.0, 0.0, 6.0, 8.0]),
        shrunk(2, [1.5, -2.0, 0.125, 0.0, 6.0, 8.0]),
        known("EnsureClipped", &rows, [&[1.0, -4.0, 0.25, 0.0, 6.0, 8.0]]).key("max", 1),
        known("EnsureClipped", &rows[..1], [&[3.0, 1.0, 1.0, 1.0, 6.0, 8.0]]).key("min", 1),
        scaled(1, 2.0),
        scaled(2, 4.0),
        scaled(3, 4.0),
    ]
});
