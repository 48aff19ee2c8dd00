//! Steps of gradient descent, and their learning rates.

#[cfg(test)]
mod tests;

use doppio_net::gradient::none;

use crate::register_function_operator;

register_function_operator! {
    LearningRate, gradient: none;
    MomentumSGD | MomentumSGDUpdate | SparseMomentumSGDUpdate;
    Adagrad | SparseAdagrad | RowWiseSparseAdagrad;
    Adam | SparseAdam;
    Adadelta | SparseAdadelta;
    RmsProp;
}
