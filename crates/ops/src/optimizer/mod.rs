//! Steps of gradient descent, and their learning rates.

mod step;
#[cfg(test)]
mod tests;

use doppio_net::gradient::none;

use self::step::Step;
use crate::register_function_operator;

register_function_operator! {
    LearningRate, gradient: none;
    MomentumSGD | MomentumSGDUpdate | SparseMomentumSGDUpdate, create: Step::with_one_moment;
    Adagrad | SparseAdagrad | RowWiseSparseAdagrad, create: Step::with_one_moment;
    Adam | SparseAdam | Adadelta | SparseAdadelta | RmsProp, create: Step::with_two_moments;
}
