//! The operator library, one module a family.
//!
//! Naming this crate, as in `use doppio_ops as _;`, registers the operators. Those that do
//! arithmetic call functions, so a back end such as `doppio-cpu-backend` must be named too.
#![forbid(unsafe_code)]

mod any_function;
mod control;
mod convolution;
#[cfg(feature = "detection")]
mod detection;
mod elementwise;
mod embedding;
mod fill;
mod function_op;
mod indexing;
mod linear;
mod loss;
mod normalization;
mod optimizer;
mod pooling;
#[cfg(feature = "quantized")]
mod quantized;
mod reduction;
mod shape;
pub mod storage;
#[cfg(test)]
mod testing;

pub use function_op::{FunctionOp, config_from_args};
#[cfg(feature = "quantized")]
pub use quantized::QuantizedTensor;
