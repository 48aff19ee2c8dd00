//! Loops that compute each output element from the operands' elements at the same position.
//!
//! They run on the calling thread, and panic if a slice is shorter than the output.

mod backward;
mod forward;
mod map;
pub(crate) mod math;
mod rotary;
#[cfg(test)]
mod tests;

pub use backward::*;
pub use forward::*;
pub use map::Operand;
pub use rotary::rotate_halves;
