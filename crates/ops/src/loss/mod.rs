//! How far predictions are from their labels.

#[cfg(test)]
mod tests;

use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{calls, from_input};
use doppio_net::register_operator;
use doppio_signatures::loss::{Accuracy, SigmoidLoss, SoftmaxLoss};

use crate::FunctionOp;

register_operator! {
    /// `x, labels[, weights] → p, loss`: the softmax of each row of `x`, flattened to a matrix, and
    /// the weighted mean of the rows' cross-entropies. Only the loss has a gradient.
    SoftmaxWithLoss = FunctionOp::new, inputs: 2..=3, outputs: 2, pure: true, args: SoftmaxLoss::KEYS,
        gradient: calls([Input(0), Input(1), Input(2), Output(0), OutputGrad(1)], [0]);
    /// `x, labels[, weights], p, dloss → dx` of `SoftmaxWithLoss`.
    SoftmaxWithLossGradient = FunctionOp::new, inputs: 4..=5, outputs: 1, pure: true;

    /// `p, targets → y`: the sum of `-target * ln p` in each row.
    CrossEntropy = FunctionOp::new, inputs: 2, outputs: 1, pure: true,
        gradient: calls([Input(0), Input(1), OutputGrad(0)], [0]);
    /// `p, labels → y`: `-ln p` of each row's labelled class.
    LabelCrossEntropy = FunctionOp::new, inputs: 2, outputs: 1, pure: true,
        gradient: calls([Input(0), Input(1), OutputGrad(0)], [0]);
    /// `p, labels, dy → dp` of a cross-entropy.
    CrossEntropyGradient | LabelCrossEntropyGradient = FunctionOp::new, inputs: 3, outputs: 1, pure: true;

    /// `logits, targets → y`: the mean along the last axis of each logit's binary cross-entropy.
    SigmoidCrossEntropyWithLogits = FunctionOp::new, inputs: 2, outputs: 1, pure: true,
        args: SigmoidLoss::KEYS, gradient: calls([OutputGrad(0), Input(0), Input(1)], [0]);
    /// `dy, logits, targets → dlogits` of `SigmoidCrossEntropyWithLogits`.
    SigmoidCrossEntropyWithLogitsGradient = FunctionOp::new, inputs: 3, outputs: 1, pure: true;

    /// `p → y`: adds a last dimension that holds `1 - p` and `p`.
    MakeTwoClass = FunctionOp::new, inputs: 1, outputs: 1, pure: true, gradient: calls([OutputGrad(0)], [0]);
    /// `dy → dp` of `MakeTwoClass`.
    MakeTwoClassGradient = FunctionOp::new, inputs: 1, outputs: 1, pure: true;

    /// `x → y`: the mean of all elements, or zero if there are none.
    AveragedLoss = FunctionOp::new, inputs: 1, outputs: 1, pure: true, gradient: from_input;
    /// `x, dy → dx` of `AveragedLoss`.
    AveragedLossGradient = FunctionOp::new, inputs: 2, outputs: 1, pure: true;

    /// `scores, labels → y`: the share of rows whose label is among the highest scores. Of equal
    /// scores, the first counts as higher.
    Accuracy = FunctionOp::new, inputs: 2, outputs: 1, pure: true, args: Accuracy::KEYS;
}
