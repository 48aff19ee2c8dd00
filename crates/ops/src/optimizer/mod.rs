//! Steps of gradient descent, and their learning rates.

#[cfg(test)]
mod tests;

use doppio_net::gradient::none;
use doppio_net::register_operator;
use doppio_signatures::optimizer::{LearningRate, Method};

use crate::FunctionOp;

const MOMENTUM_PAIRS: [(usize, usize); 3] = [(0, 0), (1, 1), (3, 2)];
const FIRST_TWO: [(usize, usize); 2] = [(0, 0), (1, 1)];
const FIRST_THREE: [(usize, usize); 3] = [(0, 0), (1, 1), (2, 2)];

register_operator! {
    /// `iteration → rate`: `base_lr` times what `policy` gives for the iteration.
    LearningRate = FunctionOp::new, inputs: 1, outputs: 1, pure: true, args: LearningRate::KEYS,
        gradient: none;

    /// `g, m, rate → step, m`: `m = momentum m + rate g`, which is also the step.
    MomentumSGD = FunctionOp::new, inputs: 3, outputs: 2, in_place: FIRST_TWO, args: Method::MOMENTUM_KEYS;
    /// `g, m, rate, w → step, m, w`: `MomentumSGD`, with the step subtracted from the parameter `w`.
    MomentumSGDUpdate = FunctionOp::new, inputs: 4, outputs: 3, in_place: MOMENTUM_PAIRS,
        args: Method::MOMENTUM_KEYS;
    /// `g, m, rate, w, indices → step, m, w`: `MomentumSGDUpdate` of the rows that `indices`
    /// number, in order. `g` has a row for each index.
    SparseMomentumSGDUpdate = FunctionOp::new, inputs: 5, outputs: 3, in_place: MOMENTUM_PAIRS,
        args: Method::MOMENTUM_KEYS;

    /// `w, m, g, rate → w, m[, effective rate, step]`: `m = decay m + g²`, and
    /// `w += rate g / (√m + epsilon)`.
    Adagrad = FunctionOp::new, inputs: 4, outputs: 2..=4, in_place: FIRST_TWO, args: Method::ADAGRAD_KEYS;
    /// `w, m, indices, g, rate → w, m`: `Adagrad` of the rows that `indices` number, in order.
    SparseAdagrad = FunctionOp::new, inputs: 5, outputs: 2, in_place: FIRST_TWO, args: Method::ADAGRAD_KEYS;
    /// `w, m, indices, g, rate[, counts] → w, m`: `SparseAdagrad` with one moment for each row,
    /// which grows by the mean of that row's `g²`.
    RowWiseSparseAdagrad = FunctionOp::new, inputs: 5..=6, outputs: 2, in_place: FIRST_TWO,
        args: Method::ROW_WISE_ADAGRAD_KEYS;

    /// `w, m, v, g, rate, iteration → w, m, v[, step]`: `m` and `v` average `g` and `g²`. The step
    /// is `m / (√v + epsilon)`, corrected for their start at zero, and `w += rate step`.
    Adam = FunctionOp::new, inputs: 6, outputs: 3..=4, in_place: FIRST_THREE, args: Method::ADAM_KEYS;
    /// `w, m, v, indices, g, rate, iteration → w, m, v[, step]`: `Adam` of the rows that `indices`
    /// number, in order.
    SparseAdam = FunctionOp::new, inputs: 7, outputs: 3..=4, in_place: FIRST_THREE, args: Method::ADAM_KEYS;

    /// `w, m, v, g, rate → w, m, v`: `m` averages `g²`, and `v` the squares of the step, which is
    /// `g √(v + epsilon) / √(m + epsilon)`; `w += rate step`.
    Adadelta = FunctionOp::new, inputs: 5, outputs: 3, in_place: FIRST_THREE, args: Method::ADADELTA_KEYS;
    /// `w, m, v, indices, g, rate → w, m, v`: `Adadelta` of the rows that `indices` number, in order.
    SparseAdadelta = FunctionOp::new, inputs: 6, outputs: 3, in_place: FIRST_THREE, args: Method::ADADELTA_KEYS;

    /// `g, m, v, rate → step, m, v`: `m` averages `g²`, and
    /// `step = v = momentum v + rate g / √(m + epsilon)`.
    RmsProp = FunctionOp::new, inputs: 4, outputs: 3, in_place: FIRST_THREE, args: Method::RMS_PROP_KEYS;
}
