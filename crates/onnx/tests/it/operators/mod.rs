//! One module for each family of operators.

mod arithmetic;
mod attention;
mod cast;
mod geometry;
mod linear;
mod ml;
mod movement;
mod random;
mod reduction;
mod signal;
mod text;
mod view;
