//! Steps of gradient descent, and their learning rates.

mod learning_rate;
mod method;
mod step;

pub use learning_rate::LearningRate;
pub use method::{EPSILON, Method, betas, epsilon};
pub use step::{Operand, Optimizer};
