//! One module for each family of operators.

mod arithmetic;
mod cast;
mod movement;
mod view;
