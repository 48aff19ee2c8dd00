//! One module for each family of operators.

mod arithmetic;
mod attention;
mod cast;
mod convnet;
mod generate;
mod geometry;
mod linear;
mod ml;
mod movement;
mod quantized;
mod random;
mod recurrent;
mod reduction;
mod signal;
mod sorting;
mod text;
mod view;
