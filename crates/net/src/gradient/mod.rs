//! Reverse-mode differentiation of nets.
//!
//! An operator registers a gradient maker: a function that adds backward operators to a
//! [`Backward`]. Most need only [`calls`] or one of its shorthands.

mod maker;

pub use maker::{Backward, Gradient, Role, calls, from_input, from_output, identity, none};
