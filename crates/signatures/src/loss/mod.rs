//! How far predictions are from their labels.

mod cross_entropy;
mod sigmoid;
mod softmax;
mod summary;

pub use cross_entropy::{CrossEntropy, CrossEntropyGradient, Labels};
pub use sigmoid::{SigmoidLoss, SigmoidLossGradient};
pub use softmax::{SoftmaxLoss, SoftmaxLossGradient};
pub use summary::{Accuracy, AveragedLoss, AveragedLossGradient};
