//! The CUDA functions. They check values, work out sizes and launch the kernels in kernels/.

mod attention;
mod cast;
mod comparison;
mod convolution;
mod elementwise;
mod embedding;
mod linear;
mod loss;
mod movement;
mod normalization;
mod norms;
mod optimizer;
mod paddle;
mod pooling;
mod reduction;
mod unary;
