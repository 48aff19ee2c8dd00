//! What the steps of a recurrent layer are made of: the product with its weights, and its cell.

mod cells;
mod weights;

pub use cells::{LstmGates, gru, gru_backward, lstm, lstm_backward};
pub use weights::PackedWeights;
