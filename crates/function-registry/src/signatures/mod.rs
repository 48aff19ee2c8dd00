//! The signatures of doppio's own functions, one module a family.

pub mod convolution;
pub mod detection;
pub mod elementwise;
pub mod embedding;
mod floats;
pub mod linear;
pub mod loss;
pub mod movement;
pub mod normalization;
pub mod optimizer;
pub mod paddle;
pub mod pooling;
pub mod quantized;
pub mod reduction;
