//! Reverse-mode differentiation of nets, and training.
//!
//! An operator registers a gradient maker: a function that adds backward operators to a
//! [`Backward`]. Most need only [`calls`] or one of its shorthands. A [`BackwardPass`] chains the
//! makers of a whole net, and an [`Optimizer`] adds the updates.

mod maker;
mod optimizer;
mod pass;
mod tape;
#[cfg(test)]
mod tests;
mod versions;

pub use maker::{Backward, Gradient, Role, calls, from_input, from_output, identity, none};
pub use optimizer::Optimizer;
pub use pass::BackwardPass;
