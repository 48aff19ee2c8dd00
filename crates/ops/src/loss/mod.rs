//! How far predictions are from their labels.

mod average_precision;
mod hierarchy;
#[cfg(test)]
mod tests;

use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{calls, from_input};

use crate::register_function_operator;

register_function_operator! {
    SoftmaxWithLoss, gradient: calls([Input(0), Input(1), Input(2), Output(0), OutputGrad(1)], [0]);
    CrossEntropy | LabelCrossEntropy, gradient: calls([Input(0), Input(1), OutputGrad(0)], [0]);
    SigmoidCrossEntropyWithLogits, gradient: calls([OutputGrad(0), Input(0), Input(1)], [0]);
    AveragedLoss, gradient: from_input;
    Accuracy;

    SoftmaxWithLossGradient | CrossEntropyGradient | LabelCrossEntropyGradient
        | SigmoidCrossEntropyWithLogitsGradient | AveragedLossGradient;
}
