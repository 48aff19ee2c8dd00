//! The operators. All are `ordered`, so that every rank runs them in the order of their definition.

mod collective;
mod coordination;
mod dense;
mod message;
mod operands;
mod sparse;
