//! Recurrent cells, and whole stacks of LSTM layers.

mod stack;
mod unit;

pub use stack::{LstmStack, StackSizes};
pub use unit::{Cell, Unit, UnitGradient};
