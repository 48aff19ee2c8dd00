//! One module for each family of operators.

mod arithmetic;
mod cast;
mod geometry;
mod ml;
mod movement;
mod random;
mod signal;
mod text;
mod view;
