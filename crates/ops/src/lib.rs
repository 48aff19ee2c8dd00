//! The operator library, one module a family.
//!
//! Naming this crate, as in `use doppio_ops as _;`, registers the operators. Those that do
//! arithmetic call functions, so a back end such as `doppio-cpu-backend` must be named too.
//!
//! Nets find the operators by name, so few items are public: [`register_function_operator!`] makes
//! an operator of a function, and [`storage`] reads and writes checkpoints and databases.
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod any_function;
mod aten;
mod config;
mod control;
mod convolution;
mod data;
#[cfg(feature = "detection")]
mod detection;
mod elementwise;
mod embedding;
mod features;
mod fill;
mod function_op;
mod function_operator;
mod host;
mod indexing;
mod lengths;
mod linear;
mod loss;
mod meaning;
mod normalization;
mod optimizer;
mod pooling;
mod portable;
#[cfg(feature = "quantized")]
mod quantized;
mod recurrent;
mod reduction;
mod rows;
mod segments;
mod sequence;
mod shape;
pub mod storage;
#[cfg(test)]
mod testing;

pub use config::config_from_args;
#[doc(inline)]
pub use doppio_storage::register_storable;
pub use function_op::FunctionOp;
pub use function_operator::{FunctionCall, FunctionOperatorOptions};
#[cfg(feature = "quantized")]
pub use quantized::QuantizedTensor;

/// For this crate's macros and doppio's other crates only. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use inventory;

    pub use crate::control::{can_copy, copy_value};
    pub use crate::function_operator::{FunctionOperatorEntry, function_call};
    pub use crate::meaning::{Meaning, meaning_of};
    pub use crate::recurrent::text_step_nets;
}
